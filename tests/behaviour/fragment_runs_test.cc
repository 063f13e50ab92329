// Fragments that arrive in one burst fare as they would one by one.
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/behaviour/fragments_bed.h"

namespace rpc::test::behaviour {
namespace {

/// Its messages need a grant, and so are not coalesced.
struct RunsBed : FragmentsBed {
  static constexpr std::uint32_t kFragments = 12;
  static constexpr std::uint32_t kBytes = 16'001;

  RunsBed() : FragmentsBed({.server = {{"unscheduled_bytes", "4000"}}}) {}

  /// The fragments from `first` up to `end`, each in a packet of its own.
  std::vector<Packet> packets(std::uint32_t first, std::uint32_t end,
                              std::uint32_t bytes = kBytes) const {
    std::vector<Packet> made;
    for (; first != end; ++first) made.push_back({peer.fragment(0, 1, bytes, first)});
    return made;
  }

  bool has_whole_message(std::uint32_t bytes = kBytes) const {
    return payloads == std::vector<Buffer>{pattern(bytes)};
  }
};

TEST_CASE("a message is whole, wherever its fragments are split into two bursts") {
  const std::uint32_t split = GENERATE(range(std::uint32_t{1}, RunsBed::kFragments));
  const bool is_reversed = GENERATE(false, true);
  RunsBed bed;
  const std::vector bursts{bed.packets(0, split), bed.packets(split, RunsBed::kFragments)};
  bed.send_burst(bursts[is_reversed ? 1 : 0]);
  CHECK(bed.payloads.empty());
  bed.send_burst(bursts[is_reversed ? 0 : 1]);
  CHECK(bed.has_whole_message());
  CHECK(bed.server.counters().buffers_in_use == 0);
}

TEST_CASE("a message that was announced is whole, though a run begins with its first fragment") {
  RunsBed bed;
  std::vector<Packet> burst = bed.packets(0, RunsBed::kFragments);
  const wire::Announcement announcement{wire::RequestHeader(kSink),
                                        bed.peer.shape_of(RunsBed::kBytes)};
  burst.insert(burst.begin(),
               Packet{{{.type = wire::FrameType::kAnnounce, .key = wire::make_key(0, 1)},
                       encode(announcement)}});
  bed.send_burst(burst);
  CHECK(bed.has_whole_message());
}

TEST_CASE("fragments that arrived in a burst are known as duplicates afterwards") {
  // The runs cross several words of the bitmap of arrivals.
  constexpr std::uint32_t kBytes = 200'000;
  constexpr std::uint32_t kLast = 142;
  RunsBed bed;
  bed.send_burst(bed.packets(0, 5, kBytes));
  for (int copy = 0; copy < 3; ++copy) bed.send_burst(bed.packets(0, kLast, kBytes));
  CHECK(bed.payloads.empty());
  bed.send_burst(bed.packets(kLast, kLast + 1, kBytes));
  CHECK(bed.has_whole_message(kBytes));
}

TEST_CASE("a packet in a burst that only resembles the next fragment is not stored as it") {
  constexpr std::uint32_t kPlace = 6;
  using Spoil = void (*)(RunsBed&, Frame&);
  const Spoil spoil = GENERATE(
      as<Spoil>(), [](RunsBed&, Frame& frame) { frame.header.key = wire::make_key(1, 1); },
      [](RunsBed&, Frame& frame) { frame.header.type = wire::FrameType::kResponseFragment; },
      [](RunsBed&, Frame& frame) { frame.body.pop_back(); },
      [](RunsBed& bed, Frame& frame) { frame = bed.packets(2, 3).front().front(); },
      [](RunsBed& bed, Frame& frame) { frame = bed.packets(8, 9).front().front(); },
      [](RunsBed& bed, Frame& frame) {
        frame = bed.peer.fragment(0, 1, RunsBed::kBytes + 1, kPlace);
      });
  RunsBed bed;
  std::vector<Packet> burst = bed.packets(0, RunsBed::kFragments);
  spoil(bed, burst[kPlace].front());
  bed.send_burst(burst);
  CHECK(bed.payloads.empty());
  bed.send_burst(bed.packets(kPlace, kPlace + 1));
  CHECK(bed.has_whole_message());
}

TEST_CASE("a burst of a body that has no place yet is not stored") {
  RunsBed bed;
  bed.server->serve(kSink, {});
  int placements = 0;
  bed.server->serve(kSink, [](Request request) { request.respond(); },
                    {.place_body = [&](const IncomingBody&) {
                      ++placements;
                      return Destination();
                    }});
  // The head and the bulk both have fragments of 1408 bytes, and the head's first is left out.
  constexpr wire::MessageShape kShape{10 * 1408, 2 * 1408, wire::kHasBody};
  std::vector<Packet> burst;
  for (std::uint32_t index = 1; index != 12; ++index) {
    const wire::FragmentHeader header{kShape, index, wire::RequestHeader(kSink)};
    burst.push_back({{{.type = wire::FrameType::kRequestFragment, .key = wire::make_key(0, 1)},
                      joined(encode(header), pattern(1408))}});
  }
  bed.send_burst(burst);
  CHECK(placements == 0);
  CHECK(bed.server.counters().malformed_packets == 0);
  CHECK(bed.server.counters().receive_budget_used_bytes == kShape.bulk_bytes);
  CHECK(bed.server.counters().buffers_in_use == 0);
}

TEST_CASE("a frame that follows a fragment in its packet is not skipped") {
  RunsBed bed;
  std::vector<Packet> burst = bed.packets(0, RunsBed::kFragments);
  burst[6].push_back({{.type = wire::FrameType::kCancel, .key = wire::make_key(0, 1)}});
  bed.send_burst(burst);
  CHECK(bed.payloads.empty());
  CHECK(bed.server.counters().malformed_packets == 0);
  CHECK(bed.server.counters().buffers_in_use == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
