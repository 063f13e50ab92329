#include "tests/support/lent_memory.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::test {
namespace {

constexpr std::size_t kGuardBytes = 16;
constexpr std::size_t kMostWatchedBytes = 32 << 20;

void fill_with_guard(std::span<std::byte> bytes) {
  std::memset(bytes.data(), static_cast<int>(LentMemory::kUnwritten), bytes.size());
}

// Comparing it with itself, shifted by one, is quick even in a build with no optimization.
bool is_all_guard(Bytes bytes) {
  return bytes.front() == LentMemory::kUnwritten &&
         std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

}  // namespace

std::span<std::byte> LentMemory::Loan::piece(std::size_t offset) {
  return std::span(memory).subspan(offset + (offset / piece_bytes + 1) * kGuardBytes,
                                   std::min(piece_bytes, size - offset));
}

template <typename List>
List LentMemory::lend(std::size_t size, std::size_t piece_bytes) {
  if (size == 0) return {};
  piece_bytes = std::min(piece_bytes, size);
  const std::size_t guards = (size + piece_bytes - 1) / piece_bytes + 1;
  Loan& loan = loans_.emplace_back(Loan{size, piece_bytes, Buffer(size + guards * kGuardBytes)});
  fill_with_guard(loan.memory);
  List list({}, [this, place = std::prev(loans_.end())] { release(place); });
  for (std::size_t offset = 0; offset < size; offset += piece_bytes)
    list.append(loan.piece(offset));
  return list;
}

Body LentMemory::body(Bytes contents, std::size_t piece_bytes) {
  Body body = lend<Body>(contents.size(), piece_bytes);
  if (body.empty()) return body;
  Loan& loan = loans_.back();
  for (std::size_t offset = 0; offset < loan.size; offset += loan.piece_bytes) {
    const std::span<std::byte> piece = loan.piece(offset);
    std::memcpy(piece.data(), &contents[offset], piece.size());
  }
  loan.original = loan.memory;
  return body;
}

Destination LentMemory::destination(std::size_t size, std::size_t piece_bytes) {
  return lend<Destination>(size, piece_bytes);
}

bool LentMemory::holds(const Body& body) const {
  return !body.empty() && std::ranges::any_of(loans_, [&body](const Loan& loan) {
    return std::ranges::all_of(
        body.pieces(), [&loan](Bytes piece) { return detail::lies_within(piece, loan.memory); });
  });
}

void LentMemory::release(std::list<Loan>::iterator loan) {
  require(loan->original.empty() || same_bytes(loan->memory, loan->original),
          "memory that was lent to be sent was written to");
  for (std::size_t offset = 0; offset < loan->size; offset += loan->piece_bytes) {
    fill_with_guard(loan->piece(offset));
  }
  require(is_all_guard(loan->memory), "the bytes beside lent memory were written to");
  released_bytes_ += loan->memory.size();
  released_.push_back(std::move(loan->memory));
  loans_.erase(loan);
  while (released_bytes_ > kMostWatchedBytes) check_oldest();
}

void LentMemory::check_oldest() {
  require(is_all_guard(released_.front()), "memory was written to after its release");
  released_bytes_ -= released_.front().size();
  released_.pop_front();
}

std::string LentMemory::audit() {
  while (!released_.empty()) check_oldest();
  return misuse_.empty() && !loans_.empty() ? "lent memory has not been released" : misuse_;
}

void LentMemory::require(bool holds, const char* otherwise) {
  if (!holds && misuse_.empty()) misuse_ = otherwise;
}

Buffer contents_of(const Body& body) {
  Buffer bytes(body.size());
  body.copy_to(bytes);
  return bytes;
}

}  // namespace rpc::test
