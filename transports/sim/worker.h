// A thread that may block in simulated time.
#pragma once

#include <absl/functional/any_invocable.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "librpc/transport.h"
#include "transports/sim/context.h"

namespace rpc::sim {

/// A real thread, which runs only while the network's thread is blocked waiting for it inside an
/// event. So the OS scheduler cannot affect the order of events.
class Worker final : public VirtualThread {
 public:
  Worker(Context& context, const VirtualClock& home, absl::AnyInvocable<void()> body);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() override;

  bool sleep_until(Time deadline) override;
  void wake(Time time) override { timer_.arm_by(time); }

  /// The clock of the endpoint that this worker belongs to.
  const VirtualClock& home() const { return home_; }

 private:
  /// Called on the network's thread. Returns when the worker sleeps or has ended.
  void resume();
  void pass_turn(bool to_worker);
  void await_turn(bool as_worker);

  Context& context_;
  const VirtualClock& home_;
  absl::AnyInvocable<void()> body_;
  Timer timer_;
  bool is_ending_ = false;
  bool has_ended_ = false;

  std::mutex mutex_;
  std::condition_variable turn_changed_;
  bool is_workers_turn_ = false;
  /// Started when it is first woken, since most workers of a large network never are.
  std::thread thread_;
};

}  // namespace rpc::sim
