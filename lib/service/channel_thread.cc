#include "lib/service/channel_thread.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <chrono>
#include <exception>
#include <future>
#include <system_error>
#include <utility>

#include "lib/base/log.h"
#include "lib/base/start_thread.h"
#include "lib/base/text.h"
#include "lib/memory/access.h"

namespace rpc::detail {

absl::Status ChannelThread::start() {
  core_->wake_thread = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->wake();
  };
  core_->set_lender(*this);
  const std::lock_guard lock(mutex_);
  loop_->loop.disown();
  try {
    thread_ = start_thread([self = shared_from_this()] { self->run(); });
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start the channel's thread");
  }
  thread_id_ = thread_.get_id();
  return absl::OkStatus();
}

void ChannelThread::stop() {
  // In the child of a fork the thread does not exist, so its reference to this object is leaked.
  if (loop_->mailbox.is_inherited()) return;
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  is_needed_.notify_one();
  loop_->mailbox.request_stop();
  std::this_thread::get_id() == thread_id_ ? thread_.detach() : thread_.join();
}

void ChannelThread::check_process() const {
  if (!loop_->mailbox.is_inherited()) return;
  throw UsageError(
      "a Channel's own thread does not survive a fork: create the Channel in the child");
}

absl::StatusOr<CallId> ChannelThread::submit(const NewCall& call, Callback&& on_done) {
  check_process();
  const bool is_own_thread = std::this_thread::get_id() == thread_id_;
  return submit_call(core_, call, std::move(on_done), is_own_thread ? nullptr : this);
}

Callback ChannelThread::on_own_thread(Callback on_done) {
  return [this, on_done = std::move(on_done)](Response response) mutable {
    if (!is_lent()) return Access::forward(response, on_done);
    run_on_own_thread([on_done = std::move(on_done), kept = std::move(response)]() mutable {
      Access::forward(kept, on_done);
    });
  };
}

void ChannelThread::run_on_own_thread(absl::AnyInvocable<void()> task) {
  if (!is_lent()) return task();
  wake();
  run_soon(*loop_,
           [this, task = std::move(task)]() mutable { run_on_own_thread(std::move(task)); });
}

Response ChannelThread::call_and_wait(const NewCall& call) {
  check_process();
  if (loop_->owner.is_current()) return wait_for_call(core_, call);
  const absl::Cleanup end_loan = [this] { give_back(); };
  return wait_for_call(core_, call, this);
}

void ChannelThread::visit(absl::FunctionRef<void()> task) {
  check_process();
  if (loop_->owner.is_current()) return task();
  std::packaged_task<void()> posted(task);
  std::future<void> done = posted.get_future();
  loop_->mailbox.post(std::move(posted));
  wake();
  done.get();
}

void ChannelThread::wake() {
  const std::lock_guard lock(mutex_);
  has_work_ = true;
  if (driver_ != Driver::kThread) is_needed_.notify_one();
}

void ChannelThread::try_to_lend() {
  is_loan_wanted_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  if (driver_ != Driver::kNobody || has_work_) return;
  driver_ = Driver::kCaller;
  was_borrowed_ = true;
  loop_->loop.adopt();
}

void ChannelThread::give_back() {
  const OwnerThread::Hold hold(loop_->owner);
  // The endpoint was never lent, or the channel's thread has already taken it back.
  if (!hold) return;
  const std::lock_guard lock(mutex_);
  has_work_ |= !core_->is_idle();
  loop_->loop.disown();
  if (driver_ == Driver::kCaller) driver_ = Driver::kNobody;
  if (has_work_) is_needed_.notify_one();
}

void ChannelThread::run() {
  pthread_setname_np(pthread_self(), "rpc-channel");
  std::unique_lock lock(mutex_);
  while (true) {
    // Taking the endpoint back from a borrower is slow, so lending then pauses. Otherwise
    // overlapping callers would cause it often.
    constexpr Duration kPause = std::chrono::milliseconds(10);
    if (std::exchange(driver_, Driver::kThread) == Driver::kCaller)
      no_loan_until_ = loop_->clock.now() + kPause;
    has_work_ = false;
    const bool is_last = is_stopping_;
    lock.unlock();
    // The lock is released because `adopt` waits for any borrower, which may be running an
    // observer.
    endpoint_->adopt();
    if (is_last) break;
    try {
      endpoint_->run_until([this] { return may_lend(); });
    } catch (...) {
      log(LogLevel::kError, concat("a callback on a channel's thread threw: ",
                                   describe_exception(std::current_exception())));
    }
    lock.lock();
    if (!has_work_ && !is_stopping_ && may_lend()) stand_by(lock);
  }
  endpoint_.reset();
}

bool ChannelThread::may_lend() const {
  return is_loan_wanted_.load(std::memory_order_relaxed) &&
         loop_->loop.context().calls.pending() == 0 &&
         loop_->loop.context().clock.now() >= no_loan_until_ && core_->is_idle();
}

// Sleeps while the endpoint is available to borrowers. Returns when the thread has work, or when
// borrowers have stopped polling the endpoint.
void ChannelThread::stand_by(std::unique_lock<std::mutex>& lock) {
  // Far shorter than any of the protocol's timeouts.
  constexpr Duration kLongestUnpolled = std::chrono::milliseconds(5);
  loop_->loop.disown();
  driver_ = Driver::kNobody;
  while (
      !is_needed_.wait_for(lock, kLongestUnpolled, [this] { return has_work_ || is_stopping_; })) {
    if (!std::exchange(was_borrowed_, false) && driver_ == Driver::kNobody) break;
  }
  is_loan_wanted_.store(false, std::memory_order_relaxed);
}

}  // namespace rpc::detail
