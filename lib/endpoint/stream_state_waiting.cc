// How the application waits for a stream's events, with a task or by blocking.
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/endpoint/stream_state.h"

namespace rpc::detail {

bool StreamState::has_occurred(Event event) const {
  if (event == Event::kReadable) return !inbox_.empty() || is_input_over_;
  if (event == Event::kWritable) return written_ < write_limit_ || is_write_closed_;
  return outcome_.has_value();
}

bool StreamState::wait_for(Event event, Task& task) {
  if (event == Event::kReadable && has_message()) return false;
  const Lock lock(mutex_);
  if (has_occurred(event)) return false;
  waiting_[static_cast<std::size_t>(event)].push_back(std::move(task));
  return true;
}

void StreamState::run_when(Event event, Task task) {
  if (!task || wait_for(event, task)) return;
  run_soon(*loop_, [self = shared_from_this(), task = std::move(task)]() mutable {
    self->run_task(std::move(task));
  });
}

// The tasks are deferred to later in the pass, since the session may be in the middle of an update.
void StreamState::run_due_tasks(Lock& lock) {
  for (const Event event : {Event::kReadable, Event::kWritable, Event::kOutcome}) {
    std::vector<Task>& tasks = waiting_[static_cast<std::size_t>(event)];
    if (tasks.empty() || !has_occurred(event)) continue;
    for (Task& task : tasks) {
      loop_->loop.context().upcalls.defer(
          [self = shared_from_this(), task = std::move(task)]() mutable {
            self->run_task(std::move(task));
          });
    }
    tasks.clear();
  }
  lock.unlock();
}

void StreamState::run_task(Task task) {
  lender_ != nullptr ? lender_->run_on_own_thread(std::move(task)) : task();
}

void StreamState::check_may_block() const {
  if (const OwnerThread::Hold hold(loop_->owner); hold) loop_->loop.check_may_poll();
}

void StreamState::poll_if_owner(Duration interval) {
  const OwnerThread::Hold hold(loop_->owner);
  // A simulator polls its endpoints by itself.
  if (!hold || loop_->clock.simulated() != nullptr) return;
  const Time now = loop_->clock.now();
  if (now - polled_at_ < interval) return;
  polled_at_ = now;
  loop_->loop.poll();
}

void StreamState::block_until(Event event) {
  OwnerThread::Hold hold(loop_->owner);
  const auto latch = std::make_shared<Latch>(loop_->clock);
  Task open = [latch] { latch->open(); };
  if (!wait_for(event, open)) return;
  if (hold) {
    loop_->loop.run([&] { return latch->is_open() || loop_->owner.is_wanted(); }, Duration::max(),
                    EventLoop::Interrupts::kNone);
    hold.release();
  }
  const auto time_left = [this] { return until(deadline_, loop_->clock.now()); };
  if (latch->wait(longest_sleep(time_left()))) return;
  abort(time_left() == Duration::zero()
            ? make_status(Cause::kDeadlineExceeded, kNotPolling)
            : make_status(Cause::kShuttingDown, "this endpoint is being destroyed"));
}

}  // namespace rpc::detail
