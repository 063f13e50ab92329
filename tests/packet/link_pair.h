// The two ends of a link, with no calls above them.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "lib/packet/multiplexer.h"
#include "librpc/log.h"
#include "tests/packet/lossy_pipe.h"
#include "tests/packet/recording_owner.h"
#include "tests/support/catch.h"

namespace rpc::test {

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

  /// Returns how many of the packets were predicted. The owner takes up to `most_in_run` together.
  std::size_t receive(std::span<const RxPacket> packets, std::size_t most_in_run = 32) {
    const Time now = clock.refresh();
    const auto deliver = [this](Link&, Bytes payload) { return owner->take(payload); };
    const auto deliver_run = [&](Link& link, std::span<const RxPacket> run) {
      detail::DeliveredRun delivered;
      for (const RxPacket& packet : run.first(std::min(run.size(), most_in_run))) {
        delivered.is_next_malformed =
            !deliver(link, packet.data.subspan(sizeof(detail::wire::PacketHeader)));
        if (delivered.is_next_malformed) break;
        ++delivered.packets;
      }
      return delivered;
    };
    std::size_t predicted = 0;
    while (!packets.empty()) {
      const Time arrived_at = now - Duration(packets.front().waited_ns);
      const detail::Arrival arrival{arrived_at, arrived_at, now};
      const RxPacket* next = packets.data() + 1;
      Link* const link = multiplexer.receive(packets.front(), arrival, deliver);
      if (link != nullptr && packets.size() > 1 && multiplexer.may_predict(*link, *next))
        next = multiplexer.receive_predicted(*link, packets, arrival, deliver_run);
      predicted += next - packets.data() - 1;
      packets = packets.subspan(next - packets.data());
    }
    return predicted;
  }

  void poll() {
    const Time now = clock.refresh();
    receive(transport.receive(now).packets);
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

/// An open link.
class LinkPair {
 public:
  enum class Limits : std::uint8_t { kFromSeed, kWideAndUnpacked };

  LinkPair(std::uint64_t seed, const PipeFaults& faults, Limits limits = Limits::kFromSeed)
      : path(seed),
        initiator(path, make_config(limits), 1),
        acceptor(path, make_config(limits), 2) {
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
  detail::LinkConfig make_config(Limits limits) {
    const bool is_wide = limits == Limits::kWideAndUnpacked;
    return {
        .limits = {.window_bytes = 1000U << (is_wide ? 6 : path.below(7)),
                   .window_packets = static_cast<std::uint16_t>(2 << (is_wide ? 7 : path.below(8))),
                   .max_datagram_bytes = PipeEnd::kDatagramBytes},
        .packing_bytes = !is_wide && path.happens(0.7) ? PipeEnd::kDatagramBytes : 0U,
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

}  // namespace rpc::test
