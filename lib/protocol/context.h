// The state that an endpoint's sessions share.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <random>
#include <utility>
#include <vector>

#include "lib/base/list.h"
#include "lib/memory/buffer_pool.h"
#include "lib/protocol/arrival.h"
#include "lib/protocol/config.h"
#include "lib/protocol/host.h"
#include "lib/protocol/receive_budget.h"
#include "lib/protocol/tx_queue.h"
#include "lib/time/timing_wheel.h"
#include "librpc/congestion.h"
#include "librpc/stats.h"

namespace rpc::detail {

class CallPool;
class Channel;
struct Call;

struct ReadyTag;
struct SessionTimerTag;
struct PacingTag;
struct DeadlineTag;

/// Runs the application's code, which may throw and may call back into the library.
class Upcalls {
 public:
  /// Keeps the first exception for `rethrow`, so that the pass can finish.
  template <typename Function>
  void run(Function&& function) noexcept {
    try {
      std::forward<Function>(function)();
    } catch (...) {
      keep_exception();
    }
  }

  /// Runs `task` later in the pass, or in the next, when no session is in the middle of a change.
  void defer(absl::AnyInvocable<void()> task) { deferred_.push_back(std::move(task)); }
  bool has_deferred() const { return !deferred_.empty(); }

  /// Leaves those that the tasks add, so that a callback that keeps cancelling cannot hold the
  /// loop.
  void run_deferred() {
    for (std::size_t left = deferred_.size(); left != 0; --left) {
      absl::AnyInvocable<void()> task = std::move(deferred_.front());
      deferred_.pop_front();
      run(task);
    }
  }

  void rethrow() {
    if (exception_ != nullptr) [[unlikely]] {
      std::rethrow_exception(std::exchange(exception_, nullptr));
    }
  }

 private:
  [[gnu::noinline]] void keep_exception() {
    if (exception_ == nullptr) exception_ = std::current_exception();
  }

  std::deque<absl::AnyInvocable<void()>> deferred_;
  std::exception_ptr exception_;
};

/// A routine acknowledgement that has been put aside. The next in its burst may cover it, and one
/// that came alone is taken after the reply has been sent, so that the peer does not wait for the
/// bookkeeping.
struct LateAck {
  Channel* channel = nullptr;
  /// How many of the oldest packets in flight it covers. It is 0 when there is no channel.
  std::uint32_t packets = 0;
  std::uint32_t hold_ns = 0;
  Arrival arrival;
};

/// The parts of the endpoint that the protocol uses and does not own.
struct Surroundings {
  Host& host;
  RequestSink& requests;
  SessionObserver& observer;
  BufferPool& pool;
};

struct Context : Surroundings {
  Context(const Config& initial_config, const Surroundings& surroundings, CallPool& call_pool)
      : Surroundings(surroundings),
        calls(call_pool),
        config(initial_config),
        tx(config, counters),
        budget(config.receive_budget_bytes, config.limits.window_bytes, counters),
        jitter(static_cast<std::uint32_t>(config.seed)) {}

  /// Whether there are more than stay in the cache.
  bool has_many_sessions() const { return counters.open_sessions >= 256; }

  CallPool& calls;
  /// The last reading of the clock.
  Time now;
  /// The packet in hand surely was in this host by then. Its timeouts run from there.
  Time arrived_at;
  const Config config;
  Counters counters;
  Upcalls upcalls;
  LateAck late_ack;

  /// Sessions that may have something to send.
  List<Channel, ReadyTag> ready;
  TxQueue tx;
  ReceiveBudget budget;
  /// Sessions to be freed at the end of the pass.
  std::vector<std::uint32_t> finished;
  /// What counts against `max_inbound_slots`.
  std::size_t inbound_slots = 0;
  /// Of the large responses on their way out whose memory is not the pool's.
  std::size_t unpooled_bytes = 0;
  std::minstd_rand jitter;
  Histogram call_latency;
  Histogram rtt;

  /// Ticks of 256 ns, 4 µs and 16 µs.
  TimingWheel<Channel, PacingTag, 8> pacing;
  TimingWheel<Channel, SessionTimerTag, 12> session_timers;
  TimingWheel<Call, DeadlineTag, 14> deadlines;
};

}  // namespace rpc::detail
