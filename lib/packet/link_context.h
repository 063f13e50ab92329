// The components that all the links of an endpoint share.
#pragma once

#include <cstdint>
#include <memory>
#include <random>

#include "lib/base/list.h"
#include "lib/base/log.h"
#include "lib/packet/accept_stats.h"
#include "lib/packet/key_exchange.h"
#include "lib/packet/link_config.h"
#include "lib/packet/link_table.h"
#include "lib/packet/peer.h"
#include "lib/packet/stall_detector.h"
#include "lib/packet/tx_queue.h"
#include "lib/time/loop_clock.h"
#include "lib/time/timing_wheel.h"
#include "librpc/stats.h"
#include "librpc/transport.h"

namespace rpc::detail {

class Link;
struct LinkTimerTag;
struct PacingTag;

struct LinkContext {
  LinkContext(const LinkConfig& link_config, Transport& network, LoopClock& loop_clock,
              Alarm& alarm, Counters& totals)
      : clock(loop_clock),
        counters(totals),
        transport(network),
        config(link_config),
        links(alarm),
        exchanges(alarm),
        tx(config, transport, clock, counters),
        jitter(static_cast<std::uint32_t>(config.seed)),
        timers(&alarm) {
    transport.set_marks_wanted(false);
  }

  LoopClock& clock;
  /// For reports only: no decision reads them.
  Counters& counters;
  Transport& transport;
  const LinkConfig config;
  /// Whether any peer has sent `PacketHeader::kWantsMarks`.
  bool are_marks_wanted = false;

  LinkTable links;
  PeerTable peers;
  KeyExchangeQueue exchanges;
  /// Links that may have something to send, one for each peer.
  List<Link, ReadyTag> ready;
  TxQueue tx;
  std::minstd_rand jitter;
  Histogram rtt;
  StallDetector stalls;
  LogLimiter backlog_log;
  LogLimiter path_log;

  /// Ticks of 256 ns and 4 µs.
  TimingWheel<Link, PacingTag, 8> pacing;
  TimingWheel<Link, LinkTimerTag, 12> timers;

  /// Shared, since the leader of the group reads it and may outlive this endpoint.
  const std::shared_ptr<AcceptStats> accept_stats = std::make_shared<AcceptStats>();
};

}  // namespace rpc::detail
