// The call-layer state that all the sessions of an endpoint share.
#pragma once

#include <cstddef>
#include <memory>

#include "lib/base/fair_share.h"
#include "lib/base/object_pool.h"
#include "lib/call/call.h"
#include "lib/call/call_counter.h"
#include "lib/call/deadline_clock.h"
#include "lib/call/direct_transfer.h"
#include "lib/call/fragment_coalescer.h"
#include "lib/call/frames.h"
#include "lib/call/peer_transfers.h"
#include "lib/call/receive_budget.h"
#include "lib/call/shares.h"
#include "lib/call/upcalls.h"
#include "lib/memory/buffer_pool.h"
#include "lib/memory/piece_list.h"
#include "lib/stats/method_names.h"
#include "lib/stats/method_tally.h"
#include "lib/time/loop_clock.h"
#include "lib/time/timing_wheel.h"
#include "librpc/stats.h"

namespace rpc::detail {

class SessionObserver;
struct ActiveCall;

/// lib/settings/core_settings.h describes these settings.
struct CallConfig {
  wire::CallLimits limits;
  std::uint32_t receive_window_bytes = 0;
  Duration stall_eviction{};
  std::size_t receive_budget_bytes = 0;
  std::size_t max_pending_calls = 0;
  std::size_t max_pending_requests = 0;
  std::size_t max_inbound_slots = 0;
  std::uint32_t stream_window_bytes = 0;
};

struct CallContext {
  CallContext(const CallConfig& call_config, const Clock& endpoint_clock, Alarm& alarm,
              BufferPool& buffer_pool, SessionObserver& session_observer, Transport& transport,
              bool allows_direct);
  ~CallContext();

  KeySources key_sources(Link& link) const;

  LoopClock clock;
  CallCounter calls;
  /// While this is zero, a call need not look for its peer's throttle.
  std::uint32_t throttled_peers = 0;
  DeadlineClock deadline_clock{clock};
  /// For reports only: no decision reads them.
  Counters counters;
  MethodTally call_tally;
  BufferPool& pool;
  const CallConfig config;
  Upcalls upcalls;
  SessionObserver& observer;

  /// The slots that peers use, beyond each session's first.
  FairQuota inbound_slots;
  /// The bytes of outgoing long responses that are stored outside the pool.
  FairQuota unpooled_bytes;
  MemoryShares memory{pool};
  HoldBackLog held_back;
  PeerTransfersTable peer_transfers;
  TransferShedder inbound_requests;
  TransferShedder outbound_responses;
  ReceiveBudget budget;
  ActiveCoalescers coalescers;
  MemoryRegistry registry;
  /// Null if the endpoint makes no direct transfers.
  DirectTransfers* const direct;
  /// The direct transfers that are waiting for the transport.
  List<DirectTransfer, DirectTransfer> direct_transfers;
  std::uint32_t sessions_made = 0;
  /// How many deferred requests have been abandoned by their callers.
  std::uint64_t abandoned_requests = 0;
  CallDirectory directory;
  ObjectPool<ActiveCall> active_calls;
  ObjectPool<OutboundMessage> outbound_messages;
  ObjectPool<InboundMessage> inbound_messages;
  /// Whether clients are sent GoAway, which asks them to move to another server.
  bool is_draining = false;
  MethodNames method_names;

  /// Ticks of 16 µs. Most calls end long before their deadlines, so only each Caller has a timer,
  /// for its earliest deadline. Its remaining calls get their own timers when that one fires.
  TimingWheel<Caller, CallerTimerTag, 14> callers;
  TimingWheel<Call, DeadlineTag, 14> deadlines;
};

}  // namespace rpc::detail
