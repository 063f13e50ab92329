#include "lib/endpoint/stream_state.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

// A message of this size is copied without the lock, which the endpoint's thread would wait for.
constexpr std::size_t kLargeMessageBytes = 1 << 20;

// Returns the number of bytes that it added.
std::size_t append_message(ByteBuffer& buffer, Bytes message) {
  const auto size = static_cast<wire::StreamMessageSize>(message.size());
  copy_short(message, store(buffer.extend(sizeof(size) + size), size));
  return sizeof(size) + size;
}

// A writer retries on Cause::kOverloaded, so a stream that has ended must never give that cause.
[[gnu::noinline]] absl::Status write_refusal(const absl::Status& status) {
  if (status.ok()) return absl::FailedPreconditionError("the stream takes no more messages");
  if (cause_of(status) != Cause::kOverloaded) return status;
  return absl::FailedPreconditionError(concat("the stream has ended: ", status.message()));
}

}  // namespace

StreamState::StreamState(std::shared_ptr<LoopHandle> loop, bool is_caller, const Lender* lender)
    : loop_(std::move(loop)),
      lender_(lender),
      is_caller_(is_caller),
      flow_(*this, is_caller),
      reader_(loop_->max_message_bytes) {}

std::optional<absl::Status> StreamState::try_write(Bytes message) {
  if (rarely(message.size() > loop_->max_message_bytes)) {
    return too_large("message", message.size(), loop_->max_message_bytes);
  }
  if (rarely(message.size() > kLargeMessageBytes)) return try_write_large(message);
  Lock lock(mutex_);
  if (rarely(is_write_closed_)) return write_refusal(status_);
  if (rarely(written_ >= write_limit_)) return std::nullopt;
  const bool is_first = outbox_.empty();
  written_ += append_message(outbox_, message);
  if (rarely(message.size() > wire::StreamOffset::kInitialWindow)) return report_large_write(lock);
  if (rarely(is_first)) request_sync(lock);
  return absl::OkStatus();
}

// The flow is told at once, since the message counts against the peer's share of memory. If that
// has no room, the call fails, which a writer on the endpoint's thread then already sees.
[[gnu::noinline]] absl::Status StreamState::report_large_write(Lock& lock) {
  request_sync(lock);
  const absl::Status ended = status();
  return cause_of(ended) == Cause::kOverloaded ? write_refusal(ended) : absl::OkStatus();
}

[[gnu::noinline]] std::optional<absl::Status> StreamState::try_write_large(Bytes message) {
  if (!is_writable()) return std::nullopt;
  ByteBuffer copy;
  append_message(copy, message);
  Lock lock(mutex_);
  if (is_write_closed_) return write_refusal(status_);
  if (written_ >= write_limit_) return std::nullopt;
  written_ += copy.size();
  outbox_.empty() ? outbox_.swap(copy) : outbox_.append(copy.bytes());
  return report_large_write(lock);
}

bool StreamState::is_writable() {
  const Lock lock(mutex_);
  return has_occurred(Event::kWritable);
}

void StreamState::close_writes() {
  Lock lock(mutex_);
  if (!std::exchange(is_write_closed_, true)) request_sync(lock);
}

bool StreamState::take_written(ByteBuffer& empty) {
  const Lock lock(mutex_);
  empty.swap(outbox_);
  // A caller that has cancelled must not look as if it had finished writing.
  return is_write_closed_ && (!is_caller_ || status_.ok());
}

void StreamState::on_write_limit(std::uint64_t offset) {
  Lock lock(mutex_);
  write_limit_ = offset;
  run_due_tasks(lock);
}

// Returns whether there is now a message.
bool StreamState::refill() {
  Lock lock(mutex_);
  taken_ += inbox_.size();
  if (rarely(reader_.unread() > kLargeMessageBytes)) {
    ByteBuffer arrived;
    arrived.swap(inbox_);
    lock.unlock();
    reader_.refill(arrived);
    lock.lock();
    if (is_discarding_) return false;
    if (inbox_.empty()) inbox_.swap(arrived);
  } else {
    reader_.refill(inbox_);
  }
  const bool has_whole = reader_.has_message();
  // A whole message still counts, since its memory is held until the next refill.
  const std::size_t size = reader_.next_size();
  const bool is_cut_short =
      !has_whole && reader_.unread() != 0 && inbox_.empty() && is_input_over_ && status_.ok();
  if (size > loop_->max_message_bytes || is_cut_short) {
    lock.unlock();
    abort(size > loop_->max_message_bytes
              ? too_large("stream's message", size, loop_->max_message_bytes)
              : make_status(Cause::kOther, absl::StatusCode::kDataLoss,
                            "the stream ended in the middle of a message"));
    return false;
  }
  // The flow grants credit in steps of at least a quarter of a window, so smaller changes need not
  // be reported.
  constexpr std::size_t kMinReportBytes = wire::StreamOffset::kInitialWindow / 4;
  const bool must_report =
      !reported_ || taken_ - *reported_ >= kMinReportBytes ||
      (size != message_bytes_ && std::max(size, message_bytes_) >= kMinReportBytes);
  message_bytes_ = size;
  if (must_report) {
    reported_ = taken_;
    request_sync(lock);
  }
  return has_whole;
}

bool StreamState::is_at_end() {
  Lock lock(mutex_);
  const bool is_over = is_input_over_;
  lock.unlock();
  // The attempt to read comes first, since the peer can close only once it has been given credit.
  return !has_message() && is_over;
}

void StreamState::on_bytes(Bytes bytes) {
  Lock lock(mutex_);
  if (is_discarding_) {
    taken_ += bytes.size();
    return request_sync(lock);
  }
  inbox_.append(bytes);
  run_due_tasks(lock);
}

// A caller's input ends only when the call does, so that the status is known by then.
void StreamState::on_peer_closed() {
  if (is_caller_) return;
  Lock lock(mutex_);
  is_input_over_ = true;
  run_due_tasks(lock);
}

// Discarded bytes still earn the peer credit, or it could wait for ever to write.
void StreamState::discard_input() {
  is_discarding_ = true;
  taken_ += inbox_.size();
  inbox_.clear(0);
  message_bytes_ = 0;
  reported_ = taken_;
}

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
    outbox_.clear(0);
    lock.unlock();
  }
  if (has_read && !flow_.on_read(taken, message_bytes)) {
    abort(pool_exhausted(message_bytes, loop_->memory->limit_bytes()));
  }
  loop_->wake_simulator();
}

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
  if (lender_ == nullptr || !lender_->is_lent()) return task();
  run_soon(*loop_, [self = shared_from_this(), task = std::move(task)]() mutable {
    self->run_task(std::move(task));
  });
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
