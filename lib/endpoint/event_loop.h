// Joins the protocol to a transport, a clock and the application's threads.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <unistd.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lib/call/engine.h"
#include "lib/endpoint/burst_detector.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/drain.h"
#include "lib/endpoint/loop_handle.h"
#include "lib/endpoint/session_registry.h"
#include "lib/endpoint/setup.h"
#include "lib/endpoint/task_timers.h"
#include "lib/endpoint/waiter.h"

namespace rpc::detail {

class EventLoop final {
 public:
  /// What may end a `run` early. Another thread's `adopt` counts as a stop.
  enum class Interrupts : std::uint8_t { kStopAndExceptions, kNone };

  explicit EventLoop(Setup setup);

  /// Makes the calling thread, and its process, the owner. Throws `UsageError` in the child of a
  /// `fork` if the transport does not survive a fork.
  void adopt();

  /// Ends all work in progress, and only then resets `loop`, since callbacks may still use it.
  static void destroy(std::unique_ptr<EventLoop>& loop);

  Setup& setup() { return setup_; }
  LoopHandle& handle() { return *handle_; }
  /// A thread that wakes the loop must hold this reference, since the owner may destroy the loop
  /// before the waking call returns.
  std::shared_ptr<LoopHandle> shared_handle() const { return handle_; }
  Engine& engine() { return engine_; }
  CallContext& context() { return engine_.context(); }
  SessionRegistry& sessions() { return sessions_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  TaskTimers& task_timers() { return task_timers_; }
  Drain& drain() { return drain_; }
  Waiter& waiter() { return waiter_; }

  /// These implement the Endpoint methods of the same names, without checking the calling thread.
  Session connect(std::string_view address, const SessionOptions& options);
  TimerId run_after(Duration delay, absl::AnyInvocable<void()> task);
  Counters counters();
  EndpointStats stats();

  /// Stops initiating and accepting sessions. The tasks given to `on_shutdown` run later in the
  /// pass.
  void begin_shutdown();
  /// Registers `task` to run when shutdown begins. The loop keeps only a weak reference.
  void on_shutdown(const std::shared_ptr<Mailbox::Task>& task);

  /// The first half of `destroy`: fails every call, and closes the mailbox. The loop then has no
  /// owning thread, and must not be polled again. Its workers may still be running.
  void terminate();

  /// Leaves the endpoint without an owning thread, until some thread adopts it.
  void disown();

  /// Both checks throw `UsageError` on the wrong thread. `check_may_poll` also throws inside
  /// `poll`.
  void check_thread() const {
    if (rarely(!handle_->owner.is_current())) throw_misuse();
  }
  void check_may_poll() const {
    if (rarely(!handle_->owner.is_current()) || rarely(is_polling_)) throw_misuse();
  }

  /// Runs one pass, and returns whether it found work. A callback's exception is stored in the
  /// Upcalls. If there is no other work, it spins on the transport until `spin_until`.
  /// docs/architecture.md lists the steps of a pass.
  bool poll(Time spin_until = Time());
  bool run(absl::FunctionRef<bool()> done, Duration limit, Interrupts interrupts);

  /// Arms the wake-up descriptors, and returns how long the thread may sleep on the Waiter.
  Duration prepare_to_wait(bool wakes_on_stop);

 private:
  /// Whether this object was copied by `fork`, and the child has not adopted it. A simulated
  /// endpoint never counts, since it shares no kernel resource with the parent's.
  bool is_forked_copy() const { return !is_simulated_ && process_ != getpid(); }
  void take_over_copy();
  void abandon_copy();

  bool has_output() { return engine_.multiplexer().has_output(); }
  [[noreturn]] void throw_misuse() const;
  void spin_on_receive(Transport::Burst& burst, Time until);
  void process_packets(std::span<const RxPacket> packets);
  const RxPacket* process_predicted(Link& link, std::span<const RxPacket> packets,
                                    const Arrival& arrival, std::uint64_t flush_at);
  /// A packet may hold many frames, so a burst's progress is counted in calls and not in packets.
  std::uint64_t messages_handled() {
    return context().calls.ended() + dispatcher_.requests_handled();
  }
  bool run_timers(Time received_at, bool is_drained);
  void release_memory(Time now);
  bool read_mailbox();
  void run_posted_tasks();
  bool on_transport_events();
  void wait(bool was_busy, Time deadline, bool wakes_on_stop);

  Setup setup_;
  Transport& transport_;
  const bool has_rx_timestamps_;
  const bool is_simulated_;
  const std::uint32_t flush_threshold_;
  BufferPool::Owner pool_;
  const std::shared_ptr<LoopHandle> handle_;

  pid_t process_ = getpid();
  bool is_polling_ = false;
  bool is_terminated_ = false;
  bool is_armed_for_sleep_ = false;
  /// How many passes in a row have postponed the timers because packets were still waiting in the
  /// transport.
  std::uint32_t backlogged_passes_ = 0;
  /// When a timer first found packets waiting. It is stale if `drained_at_` is no earlier.
  Time backlogged_since_;
  /// When the receive queue was last seen empty. Any packet still to be received arrived after
  /// this.
  Time drained_at_;
  Time busy_at_;
  Time trim_pool_at_ = kNever;
  BurstDetector bursts_;

  Alarm alarm_;
  Engine engine_;
  SessionRegistry sessions_;
  Dispatcher dispatcher_;
  TaskTimers task_timers_;
  Drain drain_;
  Waiter waiter_;
  std::vector<Mailbox::Task> posted_tasks_;
  std::vector<std::weak_ptr<Mailbox::Task>> shutdown_tasks_;
};

/// Runs `task` in the loop's current or next pass, unless the endpoint has been destroyed. Any
/// thread.
void run_soon(LoopHandle& loop, Mailbox::Task task);

}  // namespace rpc::detail
