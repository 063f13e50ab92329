#include "transports/sim/worker.h"

#include <utility>

namespace rpc::sim {

Worker::Worker(Context& context, const VirtualClock& home, absl::AnyInvocable<void()> body)
    : context_(context),
      home_(home),
      body_(std::move(body)),
      timer_(context.events, [this] { resume(); }) {}

Worker::~Worker() {
  if (!thread_.joinable()) return;
  is_ending_ = true;
  resume();
  thread_.join();
}

bool Worker::sleep_until(Time deadline) {
  if (is_ending_) return false;
  timer_.arm(deadline);
  pass_turn(/*to_worker=*/false);
  await_turn(/*as_worker=*/true);
  return !is_ending_;
}

void Worker::resume() {
  if (has_ended_) return;
  if (!thread_.joinable()) {
    thread_ = std::thread([this] {
      await_turn(/*as_worker=*/true);
      body_();
      has_ended_ = true;
      pass_turn(/*to_worker=*/false);
    });
  }
  Worker* const outer = std::exchange(context_.worker, this);
  pass_turn(/*to_worker=*/true);
  await_turn(/*as_worker=*/false);
  context_.worker = outer;
}

void Worker::pass_turn(bool to_worker) {
  std::unique_lock lock(mutex_);
  is_workers_turn_ = to_worker;
  lock.unlock();
  turn_changed_.notify_one();
}

void Worker::await_turn(bool as_worker) {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return is_workers_turn_ == as_worker; });
}

}  // namespace rpc::sim
