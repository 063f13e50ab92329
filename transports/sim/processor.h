// A simulated polling thread.
#pragma once

#include <absl/functional/any_invocable.h>

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "librpc/transport.h"
#include "transports/sim/context.h"

namespace rpc::sim {

/// Decides when a thread's code runs, and keeps the thread's clock. Work advances that clock ahead
/// of the network's, and the thread does not run again until the network's has caught up.
class Processor final : public VirtualClock {
 public:
  /// `pass` polls the endpoint, and returns how long it may then sleep.
  Processor(Context& context, absl::AnyInvocable<Duration()> pass);

  /// A worker thread sees the network's clock, since it never runs ahead.
  Time now() const override {
    return context_.worker != nullptr ? context_.events.now() : own_time();
  }
  void wait_until(Time deadline) override;
  void request_poll() override;
  std::uint64_t seed() const override { return seed_; }
  std::unique_ptr<VirtualThread> make_thread(absl::AnyInvocable<void()> body) override;
  VirtualThread* current_thread() override;

  void spend(Duration time) { busy_until_ = after(own_time(), time); }
  /// Stalls this endpoint's worker if that is the caller, and otherwise the polling thread.
  void stall(Duration time);

  /// Runs `code` now, in place of a pass. `code` returns how long the thread may then sleep.
  void run(absl::FunctionRef<Duration()> code);

  /// Notes a pass that the application made itself, which may have moved the endpoint's timers.
  void note_pass();

  /// Whether the thread's code is somewhere on the call stack.
  bool is_running() const { return is_in_pass_ || is_waiting_; }
  /// Whether the caller is this thread, or a worker of its endpoint.
  bool is_executing() const;

  /// Gives the next endpoint a new random seed, as a new process would have.
  void reseed() { seed_ = context_.random.next(); }
  void end_stall() { busy_until_ = {}; }

 private:
  Time own_time() const { return std::max(context_.events.now(), busy_until_); }
  void run_pass();

  Context& context_;
  absl::AnyInvocable<Duration()> pass_;
  Timer timer_;
  Time busy_until_{};
  std::uint64_t seed_ = 0;
  bool has_work_ = false;
  bool is_in_pass_ = false;
  /// Set during `wait_until`, whose caller does the polling.
  bool is_waiting_ = false;
};

}  // namespace rpc::sim
