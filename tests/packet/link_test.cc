// What a link promises its owner, tested with no calls above it.
#include <absl/functional/function_ref.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/packet/multiplexer.h"
#include "librpc/log.h"
#include "tests/packet/lossy_pipe.h"
#include "tests/packet/recording_owner.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

using namespace std::chrono_literals;
using detail::Link;

/// Leaves the peer's window as the only limit.
class NoControl final : public CongestionController {
 public:
  SendLimits initial_limits() override { return {}; }
  SendLimits on_ack(const AckEvent& /*ack*/) override { return {}; }
  SendLimits on_loss(const LossEvent& /*loss*/) override { return {}; }
};

/// A multiplexer with one link, and the loop that drives it.
struct Side {
  Side(Path& path, const detail::LinkConfig& config, std::uint64_t key)
      : transport(path),
        clock(detail::Clock(&path)),
        multiplexer(config, transport, clock, alarm, counters, {path.seed(), key},
                    [this]() -> Link& { return new_link(); }) {}

  Link& new_link() {
    REQUIRE(owner == nullptr);
    owner = std::make_unique<RecordingOwner>(multiplexer.context(), algorithm);
    return owner->link;
  }

  bool is_open() const { return owner != nullptr && owner->link.state() == Link::State::kOpen; }

  void poll() {
    const Time now = clock.refresh();
    for (const RxPacket& packet : transport.receive(now).packets) {
      multiplexer.receive(packet, {now, now, now}, [this](Link&, Bytes payload) {
        owner->take(payload);
        return true;
      });
    }
    multiplexer.run_pacing(now);
    multiplexer.run_timers(now);
    if (multiplexer.has_output()) multiplexer.flush([](Link& link) { link.transmit(); });
  }

  Time next_event() const {
    if (multiplexer.has_output()) return Time();
    return std::min(
        {transport.next_arrival(), multiplexer.next_pacing(), multiplexer.next_timer()});
  }

  detail::PreparedAlgorithm algorithm{.algorithm = {.name = "none"}, .create = [](const PathInfo&) {
                                        return std::make_unique<NoControl>();
                                      }};
  PipeEnd transport;
  detail::LoopClock clock;
  detail::Alarm alarm;
  Counters counters;
  detail::Multiplexer multiplexer;
  std::unique_ptr<RecordingOwner> owner;
};

/// An open link, whose windows and packing follow from the seed.
class LinkPair {
 public:
  LinkPair(std::uint64_t seed, const PipeFaults& faults)
      : path(seed), initiator(path, draw_config(), 1), acceptor(path, draw_config(), 2) {
    set_logger(nullptr);
    path.faults = faults;
    initiator.transport.join(acceptor.transport);
    acceptor.multiplexer.acceptor().listen();
    initiator.multiplexer.dial(initiator.new_link(), "peer", "");
    REQUIRE(run_until([&] { return initiator.is_open() && acceptor.is_open(); }, 1min));
  }

  /// Both sides send bursts of written messages and chunks.
  void send_bursts() {
    for (int burst = 0; burst < 30; ++burst) {
      RecordingOwner& owner = *(path.happens(0.5) ? initiator : acceptor).owner;
      for (std::size_t count = 1U << path.below(7); count != 0; --count) {
        const std::size_t size = path.below(path.happens(0.5) ? 40 : owner.max_message_bytes() + 1);
        path.happens(0.3) ? owner.lend(size) : owner.write(size);
      }
      // The long pause lets the link free its buffers.
      run_for(path.happens(0.1) ? Duration(3s) : Duration(1000 << path.below(10)));
    }
  }

  bool settles() {
    return run_until(
        [&] { return initiator.owner->link.is_settled() && acceptor.owner->link.is_settled(); },
        1min);
  }

  void run_for(Duration time) {
    run_until([] { return false; }, time);
  }

  Path path;
  Side initiator;
  Side acceptor;

 private:
  detail::LinkConfig draw_config() {
    return {.limits = {.window_bytes = 1000U << path.below(7),
                       .window_packets = static_cast<std::uint16_t>(2 << path.below(8)),
                       .max_datagram_bytes = PipeEnd::kDatagramBytes},
            .packing_bytes = path.happens(0.7) ? PipeEnd::kDatagramBytes : 0U,
            .peer_timeout = 1min,
            .idle_timeout = 10min,
            .min_probe_timeout = 100us,
            .busy_probe_interval = 500ms,
            .ack_delay = detail::kMaxAckDelay,
            .max_links = 1,
            .seed = path.seed()};
  }

  bool run_until(absl::FunctionRef<bool()> done, Duration limit) {
    for (const Time end = path.now() + limit; !done() && path.now() < end;) {
      initiator.poll();
      acceptor.poll();
      path.wait_until(std::max(path.now() + 100ns,
                               std::min({end, initiator.next_event(), acceptor.next_event()})));
    }
    return done();
  }
};

std::vector<int> count_each(const std::vector<std::uint32_t>& ids, std::size_t size) {
  std::vector<int> counts(size);
  for (const std::uint32_t id : ids) ++counts.at(id);
  return counts;
}

void check_fates(const RecordingOwner& sender, const RecordingOwner& receiver) {
  const std::vector<int> deliveries = count_each(receiver.received, sender.sent);
  const std::vector<int> losses = count_each(sender.lost, sender.sent);
  for (std::uint32_t id = 0; id < sender.sent; ++id) {
    if (std::max(deliveries[id], losses[id]) == 1) continue;
    FAIL("message " << id << ": " << deliveries[id] << " deliveries, " << losses[id] << " losses");
  }
}

TEST_CASE("each message is delivered or reported lost, neither twice, and the link settles") {
  const PipeFaults faults = GENERATE(
      PipeFaults{.loss = 0.3}, PipeFaults{.duplication = 0.3, .reordering = 0.3},
      PipeFaults{.loss = 0.05, .duplication = 0.1, .reordering = 0.1, .partial_send = 0.3});
  std::size_t losses = 0;
  for (std::uint64_t seed = 1; seed <= 25; ++seed) {
    CAPTURE(seed, faults.loss, faults.reordering);
    LinkPair pair(seed, faults);
    pair.send_bursts();
    REQUIRE(pair.settles());
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);

    // Copies that were still on the path change nothing.
    pair.run_for(3s);
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);
    CHECK(pair.initiator.counters.malformed_packets + pair.acceptor.counters.malformed_packets ==
          0);
    losses += pair.initiator.owner->lost.size();
  }
  CHECK(losses > 0);
}

TEST_CASE("repeats and partial sends alone lose nothing") {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    CAPTURE(seed);
    LinkPair pair(seed, {.duplication = 0.2, .partial_send = 0.5});
    pair.send_bursts();
    REQUIRE(pair.settles());
    CHECK(pair.initiator.owner->lost.size() + pair.acceptor.owner->lost.size() == 0);
    check_fates(*pair.initiator.owner, *pair.acceptor.owner);
    check_fates(*pair.acceptor.owner, *pair.initiator.owner);
  }
}

}  // namespace
}  // namespace rpc::test
