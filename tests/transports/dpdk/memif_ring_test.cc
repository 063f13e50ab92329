// The view of a memif ring, on memory that the test lays out as a client's driver does.
#include "transports/dpdk/memif_ring.h"

#include <array>
#include <cstdint>
#include <string>

#include "tests/support/catch.h"
#include "transports/dpdk/timed_choice.h"

namespace rpc::dpdk {
namespace {

struct RingMemory {
  static constexpr std::size_t kSlots = 8;
  static constexpr std::size_t kBufferBytes = 64;

  struct Descriptor {
    std::uint16_t flags = 0;
    std::uint16_t region = 0;
    std::uint32_t length = kBufferBytes;
    std::uint32_t offset = 0;
    std::uint32_t metadata = 0;
  };

  RingMemory() {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      descriptors.at(slot).offset = offsetof(RingMemory, buffers) + slot * kBufferBytes;
      buffers.at(slot).fill('x');
    }
  }

  std::optional<MemifRing> view(bool is_to_server = true) {
    return MemifRing::in(std::as_writable_bytes(std::span(this, 1)),
                         {.offset = 0, .log2_size = 3, .is_to_server = is_to_server});
  }

  /// A letter for each buffer: 0 if it is all zeroes, and x if it is untouched.
  std::string contents() const {
    std::string letters;
    for (const auto& buffer : buffers) {
      const std::size_t zeroes = std::ranges::count(buffer, '\0');
      letters += zeroes == kBufferBytes ? '0' : (zeroes == 0 ? 'x' : '?');
    }
    return letters;
  }

  std::array<std::uint16_t, 3> cookie_and_flags{};
  std::uint16_t head = 0;
  alignas(RTE_CACHE_LINE_SIZE) std::uint16_t tail = 0;
  alignas(RTE_CACHE_LINE_SIZE) std::array<Descriptor, kSlots> descriptors{};
  std::array<std::array<char, kBufferBytes>, kSlots> buffers{};
};

TEST_CASE("a sender clears only the buffers that the receiver has finished with") {
  struct Case {
    std::uint16_t produced;
    std::uint16_t consumed;
    std::uint32_t count;
    std::string contents;
  };
  const Case given = GENERATE(values<Case>({{0, 0, 3, "000xxxxx"},
                                            {6, 6, 4, "00xxxx00"},
                                            {6, 1, 32, "0xxxxx00"},
                                            {0, 0, 32, "00000000"},
                                            {9, 1, 32, "xxxxxxxx"},
                                            {2, 65534, 32, "xx0000xx"},
                                            // These two are impossible, unless the peer is faulty.
                                            {2, 3, 32, "xxxxxxxx"},
                                            {100, 3, 32, "xxxxxxxx"}}));
  const bool is_to_server = GENERATE(false, true);
  CAPTURE(given.produced, given.consumed, is_to_server);
  RingMemory memory;
  memory.head = is_to_server ? given.produced : given.consumed + RingMemory::kSlots;
  memory.tail = is_to_server ? given.consumed : given.produced;
  memory.view(is_to_server).value().clear_next(given.count);
  CHECK(memory.contents() == given.contents);
}

TEST_CASE("a ring whose buffers are not where they would be cleared has no view") {
  using Spoil = void (*)(RingMemory&);
  const Spoil spoil = GENERATE(
      as<Spoil>(), [](RingMemory& ring) { ring.descriptors[7].region = 1; },
      [](RingMemory& ring) { std::swap(ring.descriptors[4], ring.descriptors[5]); },
      [](RingMemory& ring) { std::ranges::reverse(ring.descriptors); },
      [](RingMemory& ring) { ring.descriptors.fill(ring.descriptors[0]); },
      [](RingMemory& ring) {
        for (RingMemory::Descriptor& descriptor : ring.descriptors) ++descriptor.offset;
      });
  RingMemory memory;
  REQUIRE(memory.view().has_value());
  spoil(memory);
  CHECK(!memory.view().has_value());
}

/// Runs a period of a task that does 100 units of work without the step, and 50 with it. Returns
/// how often the step was taken.
std::uint32_t run_period(TimedChoice& choice, int time_without, int time_with) {
  int now = 0;
  std::uint32_t steps = 0;
  for (std::uint32_t run = 0; run < TimedChoice::kPeriod; ++run) {
    choice.run([&] { return now; },
               [&](bool takes_step) -> std::size_t {
                 steps += takes_step ? 1 : 0;
                 now += takes_step ? time_with : time_without;
                 return takes_step ? 50 : 100;
               });
  }
  return steps;
}

TEST_CASE("a timed choice settles on the faster way, and changes after two trials but not one") {
  constexpr std::uint32_t kOnlyInTrial = 1;
  constexpr std::uint32_t kAllButTrial = TimedChoice::kPeriod - 1;
  TimedChoice choice;
  for (int period = 0; period < 5; ++period) CHECK(run_period(choice, 100, 60) == kOnlyInTrial);
  CHECK(run_period(choice, 100, 40) == kOnlyInTrial);
  for (int period = 0; period < 5; ++period) CHECK(run_period(choice, 100, 40) == kAllButTrial);
  CHECK(run_period(choice, 100, 5000) == kAllButTrial);
  CHECK(run_period(choice, 100, 60) == kOnlyInTrial);
}

}  // namespace
}  // namespace rpc::dpdk
