#include "lib/endpoint/mailbox.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {

absl::Status Mailbox::offer(absl::FunctionRef<Task()> make_task) {
  std::unique_lock lock(mutex_);
  if (is_closed_) return make_status(Cause::kShuttingDown, "the endpoint has been destroyed");
  if (tasks_.size() >= limit_) {
    return make_status(
        Cause::kOverloaded,
        concat("the endpoint's loop has its max_posted_tasks of ", limit_, " waiting"));
  }
  tasks_.push_back(make_task());
  has_tasks_ = true;
  lock.unlock();
  notify();
  return absl::OkStatus();
}

void Mailbox::post(Task task) {
  std::unique_lock lock(mutex_);
  if (is_closed_) return;
  tasks_.push_back(std::move(task));
  has_tasks_ = true;
  lock.unlock();
  notify();
}

void Mailbox::request_stop() {
  const int interrupted_errno = errno;
  stop_ = true;
  notify();
  errno = interrupted_errno;
}

// The loop sets `is_sleeping_` and then checks for work, and a posting thread does the reverse.
// With sequential consistency, at least one of them sees the other's write.
void Mailbox::notify() {
  if (simulated_ != nullptr) return simulated_->request_poll();
  // After a fork the eventfd is shared, so a write would wake the parent, which would never read
  // it.
  if (is_sleeping_ && !is_inherited() && is_sleeping_.exchange(false))
    eventfd_write(wake_event_.get(), 1);
}

bool Mailbox::prepare_to_sleep(bool wakes_on_stop) {
  is_sleeping_ = true;
  return !has_tasks_ && !(wakes_on_stop && stop_);
}

void Mailbox::wake_up() {
  if (!is_sleeping_.exchange(false)) ++unread_wakes_;
  eventfd_t count = 0;
  if (unread_wakes_ != 0 && eventfd_read(wake_event_.get(), &count) == 0) unread_wakes_ -= count;
}

void Mailbox::take_tasks(std::vector<Task>& tasks) {
  const std::lock_guard lock(mutex_);
  tasks.swap(tasks_);
  has_tasks_ = false;
}

void Mailbox::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
}

}  // namespace rpc::detail
