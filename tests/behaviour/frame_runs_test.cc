// Short requests that arrive in one burst, a packet each, fare as they would one by one.
#include <cstdint>
#include <vector>

#include "tests/behaviour/fragments_bed.h"

namespace rpc::test::behaviour {
namespace {

/// A request's size tells it from the others.
Frame request_of(std::uint16_t size) { return RawPeer::request(size, 1, kSink, pattern(size)); }

std::vector<Buffer> payloads_of(const std::vector<std::size_t>& sizes) {
  std::vector<Buffer> payloads;
  payloads.reserve(sizes.size());
  for (const std::size_t size : sizes) payloads.push_back(pattern(size));
  return payloads;
}

TEST_CASE("every request of a burst runs in order, whether its packet has one frame or several") {
  FragmentsBed bed;
  bed.send_burst({{request_of(1)},
                  {request_of(2)},
                  {request_of(3), request_of(4)},
                  {request_of(5)},
                  {request_of(6)},
                  {},
                  {request_of(7)},
                  {request_of(6)}});
  CHECK(bed.payloads == payloads_of({1, 2, 3, 4, 5, 6, 7}));
  CHECK(bed.server.counters().malformed_packets == 0);
}

TEST_CASE("a malformed request in a burst is counted once, and the others run") {
  FragmentsBed bed;
  const Frame cut_short{{.type = wire::FrameType::kRequest, .key = wire::make_key(3, 1)},
                        pattern(5)};
  bed.send_burst({{request_of(1)}, {request_of(2)}, {cut_short}, {request_of(4)}, {request_of(5)}});
  CHECK(bed.payloads == payloads_of({1, 2, 4, 5}));
  CHECK(bed.server.counters().malformed_packets == 1);
}

}  // namespace
}  // namespace rpc::test::behaviour
