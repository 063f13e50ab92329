// How a StreamState ends, and keeps its StreamFlow up to date.
#include "lib/endpoint/stream_state.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/event_loop.h"

namespace rpc::detail {

StreamState::StreamState(std::shared_ptr<LoopHandle> loop, bool is_caller, Lender* lender)
    : loop_(std::move(loop)),
      lender_(lender),
      is_caller_(is_caller),
      flow_(*this, is_caller),
      reader_(loop_->max_message_bytes) {}

absl::Status StreamState::status() {
  const Lock lock(mutex_);
  return status_;
}

void StreamState::end(const absl::Status& status) {
  status_.Update(status);
  is_write_closed_ = is_input_over_ = true;
}

// The cause is replaced, since `reason` may be the status of another call.
void StreamState::cancel(const absl::Status& reason) {
  abort(with_cause(is_caller_ ? Cause::kCancelled : Cause::kApplication, reason));
}

void StreamState::abort(const absl::Status& reason) {
  Lock lock(mutex_);
  if (is_answered_ || !cancel_reason_.ok()) return;
  cancel_reason_ = reason;
  end(cancel_reason_);
  discard_input();
  const std::shared_ptr<CallTarget> target = target_;
  const CallId call = call_;
  request_sync(lock);
  if (target != nullptr) cancel_call(target, call);
}

absl::Status StreamState::cancel_reason() {
  const Lock lock(mutex_);
  return cancel_reason_;
}

void StreamState::set_call(const std::shared_ptr<CallTarget>& target, CallId id, Time deadline) {
  deadline_ = deadline;
  const Lock lock(mutex_);
  if (outcome_) return;
  target_ = target;
  call_ = id;
}

void StreamState::on_call_ended(Response outcome) {
  std::shared_ptr<CallTarget> target;
  Lock lock(mutex_);
  target.swap(target_);
  end(outcome.status());
  outcome_.emplace(std::move(outcome));
  run_due_tasks(lock);
}

void StreamState::start_finishing() {
  Lock lock(mutex_);
  if (std::exchange(is_finishing_, true)) throw UsageError("this stream is already being finished");
  is_write_closed_ = true;
  discard_input();
  request_sync(lock);
}

Response StreamState::take_outcome() {
  const Lock lock(mutex_);
  // A wait ends without an outcome only if the endpoint is no longer being polled.
  if (!outcome_) return failure(status_, Execution::kUnknown);
  if (cancel_reason_.ok()) return std::move(*outcome_);
  // Cancelling discards a response that did not fit, so its error would promise data that is gone.
  const bool has_response = !outcome_->payload().empty() || !outcome_->body().empty();
  return failure(has_response ? cancel_reason_ : status_, outcome_->execution());
}

void StreamState::on_last_handle_dropped() {
  Lock lock(mutex_);
  if (is_finishing_ || outcome_) return;
  lock.unlock();
  const OwnerThread::Hold hold(loop_->owner);
  cancel(absl::CancelledError("the stream was dropped"));
}

void StreamState::note_answer() {
  const Lock lock(mutex_);
  if (std::exchange(is_answered_, true)) return;
  end(absl::FailedPreconditionError("the stream's request has been answered"));
}

bool StreamState::end_with_answer() {
  note_answer();
  Lock lock(mutex_);
  if (written_ == 0) is_delivered_ = true;
  discard_input();
  // Grant no credit here. If a caller sent messages to a handler that never read, the call could no
  // longer be retried.
  if (is_delivered_) reported_.reset();
  request_sync(lock);
  return is_delivered_;
}

void StreamState::on_delivered() {
  is_delivered_ = true;
  if (held_answer_) loop_->loop.context().upcalls.defer(std::exchange(held_answer_, nullptr));
}

void StreamState::on_abandoned(const absl::Status& reason) {
  on_delivered();
  Lock lock(mutex_);
  end(reason);
  run_due_tasks(lock);
}

void StreamState::request_sync(Lock& lock) {
  const bool was_due = std::exchange(is_sync_due_, true);
  lock.unlock();
  if (const OwnerThread::Hold hold(loop_->owner); hold) return sync();
  if (!was_due) loop_->mailbox.post([self = shared_from_this()] { self->sync(); });
}

// Reports the application's reads and writes to the StreamFlow, on the endpoint's thread.
void StreamState::sync() {
  Lock lock(mutex_);
  is_sync_due_ = false;
  // The flow may have taken the outbox before it was told of the last write.
  const bool has_output =
      std::exchange(synced_written_, written_) != written_ || !outbox_.empty() || is_write_closed_;
  const bool has_read = reported_.has_value();
  const std::uint64_t written = written_;
  const std::uint64_t taken = taken_;
  const std::size_t message_bytes = message_bytes_;
  run_due_tasks(lock);
  if (has_output && !flow_.on_written(written)) {
    lock.lock();
    full_outboxes_.clear();
    outbox_.clear(0);
    lock.unlock();
  }
  if (has_read && !flow_.on_read(taken, message_bytes)) {
    abort(pool_exhausted(message_bytes, loop_->memory->limit_bytes()));
  }
  loop_->wake_simulator();
}

}  // namespace rpc::detail
