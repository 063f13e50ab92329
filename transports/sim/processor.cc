#include "transports/sim/processor.h"

#include <absl/cleanup/cleanup.h>

#include <chrono>
#include <utility>

#include "librpc/status.h"
#include "transports/sim/worker.h"

namespace rpc::sim {

Processor::Processor(Context& context, absl::AnyInvocable<Duration()> pass)
    : context_(context), pass_(std::move(pass)), timer_(context.events, [this] { run_pass(); }) {}

void Processor::request_poll() {
  has_work_ = true;
  if (!is_running()) timer_.arm_by(now());
}

std::unique_ptr<VirtualThread> Processor::make_thread(absl::AnyInvocable<void()> body) {
  return std::make_unique<Worker>(context_, *this, std::move(body));
}

VirtualThread* Processor::current_thread() { return context_.worker; }

bool Processor::is_executing() const {
  if (context_.worker != nullptr) return &context_.worker->home() == this;
  return is_in_pass_ && !is_waiting_;
}

void Processor::stall(Duration time) {
  // The endpoint adds timeouts to the thread's clock, so that must stay well short of `kNever`.
  constexpr Time kLatest(std::chrono::years(200));
  if (context_.worker != nullptr && is_executing()) {
    context_.worker->sleep_until(std::min(after(now(), time), kLatest));
  } else {
    spend(std::min<Duration>(time, kLatest - own_time()));
  }
}

void Processor::note_pass() {
  has_work_ = false;
  if (!is_running()) timer_.arm_by(now());
}

void Processor::wait_until(Time deadline) {
  context_.check_network_thread();
  timer_.disarm();
  const absl::Cleanup resume = [this, was_waiting = std::exchange(is_waiting_, true)] {
    is_waiting_ = was_waiting;
    if (!is_running()) timer_.arm(now());
  };
  while (true) {
    const Time limit = std::max(has_work_ ? context_.events.now() : deadline, busy_until_);
    if (context_.events.step(limit)) continue;
    if (limit != kNever) return;
    throw UsageError(
        "a simulated endpoint would wait for ever: no packet is in flight and no timer is set");
  }
}

void Processor::run_pass() {
  if (context_.events.now() < busy_until_) return timer_.arm(busy_until_);
  run([this] { return pass_(); });
}

void Processor::run(absl::FunctionRef<Duration()> code) {
  timer_.disarm();
  // If a callback throws, the endpoint is polled again to learn how long it may sleep.
  Duration sleep = Duration::zero();
  is_in_pass_ = true;
  has_work_ = false;
  const absl::Cleanup rest = [this, &sleep] {
    is_in_pass_ = false;
    timer_.arm(has_work_ ? now() : after(now(), sleep));
  };
  sleep = code();
}

}  // namespace rpc::sim
