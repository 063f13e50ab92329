// Joins the protocol to a transport, a clock and the application's threads.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/loop_link.h"
#include "lib/endpoint/session_registry.h"
#include "lib/endpoint/setup.h"
#include "lib/endpoint/task_timers.h"
#include "lib/endpoint/waiter.h"
#include "lib/endpoint/worker_pool.h"
#include "lib/protocol/engine.h"

namespace rpc::detail {

class EventLoop final : public Host {
 public:
  /// What may end a `run` early.
  enum class Interrupts : std::uint8_t { kStopAndExceptions, kNone };

  explicit EventLoop(Setup setup);

  /// Ends everything that is under way. The destructor must follow it.
  void close();

  Setup& setup() { return setup_; }
  LoopLink& link() { return *link_; }
  /// For a thread that wakes the loop, whose owner may then destroy it before that thread returns.
  std::shared_ptr<LoopLink> shared_link() const { return link_; }
  Engine& engine() { return engine_; }
  Context& context() { return engine_.context(); }
  SessionRegistry& sessions() { return sessions_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  TaskTimers& task_timers() { return task_timers_; }
  Waiter& waiter() { return waiter_; }
  WorkerPool& workers();

  /// Each throws `UsageError`.
  void check_thread() const;
  void check_may_poll() const;

  /// One pass. Returns whether it found work. A callback's exception is left in the Upcalls.
  /// With nothing else to do, it keeps looking for packets until `linger_until`.
  bool poll(Time linger_until = Time());
  bool run(absl::FunctionRef<bool()> done, Duration limit, Interrupts interrupts);

  /// How long the thread may now sleep on the waiter.
  Duration prepare_to_wait(bool heeds_stop);

  /// To be called after the application has queued something. Only the simulator needs telling.
  void notice_work() {
    if (clock_.simulated() != nullptr && !is_polling_) [[unlikely]] {
      clock_.simulated()->request_poll();
    }
  }

  Time read_clock() const override { return clock_.now(); }
  Route route_of(const RxPacket& packet) override { return transport_.route_of(packet); }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address) override {
    return transport_.resolve(address, context().now);
  }
  std::string describe(const Route& route) const override { return transport_.describe(route); }
  bool is_transport_stalled() const override;

 private:
  bool has_output() { return !context().ready.empty() || !context().tx.empty(); }
  Transport::Burst receive(Time linger_until);
  void take_in(std::span<const RxPacket> packets, Time earliest);
  bool flush();
  void on_transport_full(std::size_t taken);
  void run_posted_tasks();
  void on_transport_fault();
  void wait(bool was_busy, Time deadline, bool heeds_stop);

  Setup setup_;
  Transport& transport_;
  const bool has_rx_timestamps_;
  const std::uint32_t worth_sending_;
  const std::shared_ptr<LoopLink> link_;
  const Clock clock_;
  BufferPool::Owner pool_;

  bool is_polling_ = false;
  bool is_armed_for_sleep_ = false;
  /// Passes in a row that left packets in the transport.
  std::uint32_t backlogged_passes_ = 0;
  /// No packet that is still to be received came before this.
  Time drained_at_;
  /// Since when the transport has been offered packets and has taken none.
  Time refusing_since_ = kNever;
  Time busy_at_;

  Engine engine_;
  SessionRegistry sessions_;
  Dispatcher dispatcher_;
  TaskTimers task_timers_;
  Waiter waiter_;
  std::vector<Mailbox::Task> posted_tasks_;
  std::unique_ptr<WorkerPool> workers_;
};

}  // namespace rpc::detail
