// How a long message is cut into fragments.
#include <cstddef>
#include <cstdint>

#include "lib/call/frames.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

namespace wire = detail::wire;

/// Whether the fragments are equal, fit a packet, cover every byte, and repeat less than one of
/// them.
bool is_cut_well(std::uint32_t bytes, std::uint32_t payload_bytes) {
  const wire::MessageShape shape{.bulk_bytes = bytes};
  const std::uint32_t count = wire::fragment_count(shape, payload_bytes);
  const std::size_t size = wire::place_of(0, shape, payload_bytes).size;
  std::size_t covered = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    const wire::FragmentPlace place = wire::place_of(index, shape, payload_bytes);
    // A sender's runs rely on only the last fragment being out of step.
    const bool is_in_step = place.offset == covered || index == count - 1;
    if (place.size != size || place.offset > covered || !is_in_step) return false;
    covered = place.offset + size;
  }
  return covered == bytes && size <= wire::fragment_bytes(payload_bytes) &&
         count * size < bytes + size && wire::place_of(count, shape, payload_bytes).size == 0;
}

TEST_CASE("the fragments of a message have one size, and cover it exactly") {
  const std::uint32_t payload_bytes = GENERATE(136, 160, 1416, 1440, 8941);
  for (std::uint32_t bytes = 1; bytes < 20'000; ++bytes) {
    if (!is_cut_well(bytes, payload_bytes)) FAIL(bytes << " bytes in packets of " << payload_bytes);
  }
  CHECK(is_cut_well((64 << 20) - 1, payload_bytes));
}

}  // namespace
}  // namespace rpc::test
