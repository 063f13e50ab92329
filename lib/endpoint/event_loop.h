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

  /// Makes the calling thread, and its process, the owner. Throws `UsageError` if this is a copy
  /// whose transport cannot be used.
  void adopt();

  /// Ends everything that is under way, and then resets `loop`, which callbacks may use until then.
  static void destroy(std::unique_ptr<EventLoop>& loop);

  Setup& setup() { return setup_; }
  LoopHandle& handle() { return *handle_; }
  /// For a thread that wakes the loop, whose owner may then destroy it before that thread returns.
  std::shared_ptr<LoopHandle> shared_handle() const { return handle_; }
  Engine& engine() { return engine_; }
  CallContext& context() { return engine_.context(); }
  SessionRegistry& sessions() { return sessions_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  TaskTimers& task_timers() { return task_timers_; }
  Drain& drain() { return drain_; }
  Waiter& waiter() { return waiter_; }

  /// As those of Endpoint, with no check of the thread.
  Session connect(std::string_view address, const SessionOptions& options);
  TimerId run_after(Duration delay, absl::AnyInvocable<void()> task);
  Counters counters();
  EndpointStats stats();

  /// From now on it makes and accepts no sessions. Those who asked are told, later in the pass.
  void begin_shutdown();
  void on_shutdown(const std::shared_ptr<Mailbox::Task>& task);

  /// The first half of `destroy`: ends every call, and takes no more tasks. The loop then has no
  /// thread, and must not be polled again. Its workers may still be running.
  void cut_off();

  /// Leaves the endpoint with no thread, until one adopts it.
  void disown();

  /// Each throws `UsageError`.
  void check_thread() const {
    if (rarely(!handle_->owner.is_current())) throw_misuse();
  }
  void check_may_poll() const {
    if (rarely(!handle_->owner.is_current()) || rarely(is_polling_)) throw_misuse();
  }

  /// One pass. Returns whether it found work. A callback's exception is left in the Upcalls.
  /// With nothing else to do, it keeps looking for packets until `linger_until`.
  bool poll(Time linger_until = Time());
  bool run(absl::FunctionRef<bool()> done, Duration limit, Interrupts interrupts);

  /// How long the thread may now sleep on the waiter.
  Duration prepare_to_wait(bool heeds_stop);

 private:
  /// Whether `fork` made this copy, and its process has not taken it over. A simulated endpoint
  /// shares nothing with its original.
  bool is_copy() const { return !is_simulated_ && process_ != getpid(); }
  void take_over_copy();
  void abandon_copy();

  bool has_output() { return engine_.multiplexer().has_output(); }
  [[noreturn]] void throw_misuse() const;
  void linger(Transport::Burst& burst, Time until);
  void take_in(std::span<const RxPacket> packets);
  bool run_timers(Time received_at, bool is_drained);
  void release_memory(Time now);
  bool read_mailbox();
  void run_posted_tasks();
  bool on_transport_news();
  void wait(bool was_busy, Time deadline, bool heeds_stop);

  Setup setup_;
  Transport& transport_;
  const bool has_rx_timestamps_;
  const bool is_simulated_;
  const std::uint32_t worth_sending_;
  BufferPool::Owner pool_;
  const std::shared_ptr<LoopHandle> handle_;

  pid_t process_ = getpid();
  bool is_polling_ = false;
  bool is_cut_off_ = false;
  bool is_armed_for_sleep_ = false;
  /// Passes that have put off the timeouts, because they left packets in the transport.
  std::uint32_t backlogged_passes_ = 0;
  /// No packet that is still to be received came before this.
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

/// Runs `task` in the loop's current or next pass, unless the endpoint has gone. Any thread.
void run_soon(LoopHandle& loop, Mailbox::Task task);

}  // namespace rpc::detail
