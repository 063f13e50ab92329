// A thread of a host that polls.
#pragma once

#include <absl/functional/any_invocable.h>

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "librpc/transport.h"
#include "transports/sim/context.h"

namespace rpc::sim {

/// Decides when a thread's code runs, and what time it is there. Work does not wait for the
/// network's clock: it puts the thread's own ahead, and the thread does nothing more until the two
/// meet again.
class Processor final : public VirtualClock {
 public:
  /// `pass` polls the endpoint, and returns how long it may then sleep.
  Processor(Context& context, absl::AnyInvocable<Duration()> pass);

  /// A worker never runs ahead of the network.
  Time now() const override {
    return context_.worker != nullptr ? context_.events.now() : own_time();
  }
  void wait_until(Time deadline) override;
  void request_poll() override;
  std::uint64_t seed() const override { return seed_; }
  std::unique_ptr<VirtualThread> make_thread(absl::AnyInvocable<void()> body) override;
  VirtualThread* current_thread() override;

  void spend(Duration time) { busy_until_ = after(own_time(), time); }
  /// Spends the time of its worker, if one is running, and otherwise its own.
  void stall(Duration time);

  /// Runs `code` now, in place of a pass. It returns how long the thread may then sleep.
  void run(absl::FunctionRef<Duration()> code);

  /// Notes a pass that the application made itself, which may have moved the endpoint's timers.
  void note_pass();

  /// Whether the thread's code is somewhere on the call stack.
  bool is_running() const { return is_in_pass_ || is_waiting_; }
  /// Whether it is this thread, or a worker of its endpoint, that is asking.
  bool is_executing() const;

  /// Gives the next endpoint randomness of its own, as a new process has.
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
  /// In `wait_until`, whose caller makes the passes.
  bool is_waiting_ = false;
};

}  // namespace rpc::sim
