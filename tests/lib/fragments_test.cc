// How a long message is cut into fragments.
#include <cstddef>
#include <cstdint>

#include "lib/call/fragment_layout.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

namespace wire = detail::wire;

/// Whether the fragments are equal, fit a packet, cover every byte, and repeat less than one of
/// them beside the skew.
bool is_cut_well(std::uint32_t bytes, std::uint32_t payload_bytes, std::uint8_t skew) {
  const wire::FragmentLayout layout({.bulk_bytes = bytes, .flags = wire::kIsSkewed}, payload_bytes,
                                    {.datagram_offset = static_cast<std::uint8_t>(64 - skew)});
  const std::uint32_t count = layout.count();
  const std::size_t size = layout.place_of(0).size;
  std::size_t covered = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    const wire::FragmentPlace place = layout.place_of(index);
    // Runs rely on every other fragment being in step.
    const bool is_in_step = place.offset == covered || index == count - 1 ||
                            (index != 0 && layout.is_skewed_after(index - 1));
    if (place.size != size || place.offset > covered || !is_in_step) return false;
    covered = place.offset + size;
  }
  return covered == bytes && size <= wire::fragment_bytes(payload_bytes) &&
         count * size < bytes + skew + size && layout.place_of(count).size == 0;
}

TEST_CASE("the fragments of a message have one size, and cover it exactly") {
  const std::uint32_t payload_bytes = GENERATE(136, 160, 1416, 1440, 8941);
  const std::uint8_t skew = GENERATE(0, 22, 63);
  CAPTURE(payload_bytes, +skew);
  for (std::uint32_t bytes = 1; bytes < 20'000; ++bytes) {
    if (!is_cut_well(bytes, payload_bytes, skew)) FAIL(bytes << " bytes");
  }
  CHECK(is_cut_well((64 << 20) - 1, payload_bytes, skew));
}

constexpr wire::CallLimits kReceiver{.unscheduled_bytes = 20 * 1408, .datagram_offset = 42};

TEST_CASE("a skewed bulk has its fragments aligned as in the receiver's buffer, and no other has") {
  const std::uint32_t bytes = GENERATE(30'000, 40'000, 1 << 20);
  const wire::FragmentLayout skewed({bytes, 2000, wire::kIsSkewed}, 1440, kReceiver);
  REQUIRE(skewed.head_count() == 2);
  CHECK(skewed.place_of(1).is_head);
  CHECK(skewed.place_of(2).offset == 0);
  for (std::uint32_t index = 3; index < skewed.count() - 1; ++index)
    REQUIRE(skewed.place_of(index).offset % 64 == 42);

  const wire::FragmentLayout plain({bytes}, 1440, kReceiver);
  CHECK(plain.place_of(1).offset == plain.place_of(0).size);
}

TEST_CASE("a skew is chosen only where it aligns the fragments and causes no grant") {
  const auto gains = wire::FragmentLayout::gains_from_skew;
  CHECK(gains(kReceiver.unscheduled_bytes + 1, 1440, kReceiver));
  CHECK(!gains(kReceiver.unscheduled_bytes, 1440, kReceiver));
  CHECK(!gains(1 << 20, 1416, kReceiver));
  CHECK(!gains(1 << 20, 1440, {}));
}

}  // namespace
}  // namespace rpc::test
