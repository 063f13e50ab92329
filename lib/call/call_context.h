// The parts that the call layers of an endpoint's sessions share. Each keeps its own state.
#pragma once

#include <cstddef>

#include "lib/base/quota.h"
#include "lib/call/call.h"
#include "lib/call/call_counter.h"
#include "lib/call/deadline_clock.h"
#include "lib/call/frames.h"
#include "lib/call/receive_budget.h"
#include "lib/call/upcalls.h"
#include "lib/memory/buffer_pool.h"
#include "lib/time/loop_clock.h"
#include "lib/time/timing_wheel.h"
#include "librpc/stats.h"

namespace rpc::detail {

/// lib/settings/core_settings.h describes them.
struct CallConfig {
  wire::CallLimits limits;
  std::uint32_t receive_window_bytes = 0;
  Duration stall_eviction{};
  std::size_t receive_budget_bytes = 0;
  std::size_t max_pending_calls = 0;
  std::size_t max_pending_requests = 0;
  std::size_t max_inbound_slots = 0;
};

struct CallContext {
  CallContext(const CallConfig& call_config, const Clock& endpoint_clock, Alarm& alarm,
              BufferPool& buffer_pool)
      : clock(endpoint_clock),
        calls(call_config.max_pending_calls),
        pool(buffer_pool),
        config(call_config),
        upcalls(alarm),
        inbound_slots(config.max_inbound_slots),
        unpooled_bytes(pool.limit_bytes()),
        budget(config.receive_budget_bytes, config.receive_window_bytes, counters, alarm),
        earliest_deadlines(&alarm),
        deadlines(&alarm) {}

  LoopClock clock;
  CallCounter calls;
  DeadlineClock deadline_clock{clock};
  /// For reports only: no decision reads them.
  Counters counters;
  BufferPool& pool;
  const CallConfig config;
  Upcalls upcalls;

  /// The slots that peers use, beyond each session's first.
  Quota inbound_slots;
  /// The long responses on their way out whose memory is not the pool's.
  Quota unpooled_bytes;
  ReceiveBudget budget;
  CallDirectory directory;
  Histogram call_latency;

  /// Ticks of 16 µs. Most calls end long before their deadlines and are never in a wheel: a caller
  /// is scheduled for its earliest deadline, and only then gives its calls timers of their own.
  TimingWheel<Caller, EarliestDeadlineTag, 14> earliest_deadlines;
  TimingWheel<Call, DeadlineTag, 14> deadlines;
};

}  // namespace rpc::detail
