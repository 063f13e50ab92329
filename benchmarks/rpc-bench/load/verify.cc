#include "benchmarks/rpc-bench/load/verify.h"

#include <cstring>

#include "benchmarks/rpc-bench/load/random.h"

namespace rpc::bench {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// Calls `use(offset, word, bytes)` for each word. The words depend on the payload's size and never
// repeat, so a payload that was cut, or whose fragments changed places, does not match.
template <typename Use>
void for_each_word(std::size_t size, CallTag tag, Use use) {
  std::size_t offset = 0;
  if (size >= kWord) {
    use(offset, tag.bits, kWord);
    offset = kWord;
  }
  Random random(Random(size < kWord ? 0 : tag.bits).next() + size);
  std::uint64_t word = random.next();
  const std::uint64_t step = random.next() | 1;
  for (; offset + kWord <= size; offset += kWord, word += step) use(offset, word, kWord);
  if (offset < size) use(offset, word, size - offset);
}

}  // namespace

void write_pattern(std::span<std::byte> payload, CallTag tag) {
  for_each_word(payload.size(), tag, [payload](std::size_t at, std::uint64_t word, std::size_t n) {
    std::memcpy(payload.data() + at, &word, n);
  });
}

bool has_pattern(Bytes payload, CallTag tag) {
  std::uint64_t wrong_bits = 0;
  for_each_word(payload.size(), tag, [&](std::size_t at, std::uint64_t word, std::size_t n) {
    std::uint64_t found = word;
    std::memcpy(&found, payload.data() + at, n);
    wrong_bits |= found ^ word;
  });
  return wrong_bits == 0;
}

std::optional<CallTag> tag_in(Bytes payload) {
  if (payload.size() < kWord) return std::nullopt;
  CallTag tag;
  std::memcpy(&tag.bits, payload.data(), kWord);
  return tag;
}

bool DuplicateDetector::record(CallTag tag) {
  Numbers& seen = callers_[tag.bits >> CallTag::kNumberBits];
  const std::uint64_t number = tag.bits & ((std::uint64_t{1} << CallTag::kNumberBits) - 1);
  if (number != seen.floor) return number > seen.floor && seen.above.insert(number).second;
  do {
    ++seen.floor;
  } while (seen.above.erase(seen.floor) > 0);
  return true;
}

}  // namespace rpc::bench
