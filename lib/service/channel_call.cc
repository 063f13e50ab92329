#include "lib/service/channel_call.h"

#include <algorithm>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/memory/access.h"

namespace rpc::detail {

ChannelCall::ChannelCall(ChannelCore& channel, CallId id, const MethodInfo& method, MsgBuf payload,
                         Time deadline)
    : channel_(channel.shared_from_this()),
      id_(id),
      serial_(++channel.last_serial_),
      method_(method.id),
      is_idempotent_(method.is_idempotent),
      deadline_(deadline),
      payload_(std::move(payload)) {}

ChannelCall& ChannelCall::create(ChannelCore& channel, CallId id, const MethodInfo& method,
                                 MsgBuf payload, Time deadline) {
  return *(channel.calls_[id.value] =
               std::make_shared<ChannelCall>(channel, id, method, std::move(payload), deadline));
}

void ChannelCall::begin(const NewCall& call, bool is_probe) {
  const CallOptions& options = call.options;
  attachments_ = CallAttachments::of(options, call.stream);
  if (!options.key.empty()) key_ = stable_hash(options.key);
  response_buffer_ = options.response_buffer;
  const Time now = loop().context().clock.now();
  if (Backend* const backend = choose(is_probe)) return start_attempt(*backend, now);
  // If this is the first call to wait, run maintenance, since waiting calls shorten the
  // reconnection back-off.
  if (channel_->waiting_.empty()) channel_->maintain_soon();
  advance();
}

void ChannelCall::resume(Backend* backend, ResponseParts failure, bool was_cancelled) {
  const auto self = shared_from_this();
  attempts_made_ = 1;
  is_cancelled_ = was_cancelled;
  if (backend != nullptr) tried_.push_back(backend->hash());
  on_failure(backend, std::move(failure));
}

Backend* ChannelCall::choose(bool is_probe) const {
  return balancer().choose({.tried = tried_, .key = key_, .is_probe = is_probe});
}

bool ChannelCall::take_token(Time now) const {
  const bool has_token = channel_->tokens_.take(now);
  if (!has_token) ++loop().context().counters.retries_denied;
  return has_token;
}

void ChannelCall::set_timer(Time due) {
  loop().task_timers().cancel(std::exchange(timer_, {}));
  if (due == kNever) return;
  timer_ = loop().run_after(until(due, loop().context().clock.now()), [self = shared_from_this()] {
    self->attempts_.empty() ? self->advance() : self->hedge();
  });
}

void ChannelCall::stop_waiting() {
  channel_->waiting_.erase(serial_);
  set_timer(kNever);
}

void ChannelCall::advance() {
  const Time now = loop().context().clock.now();
  if (now >= deadline_ && refusal_ != nullptr) return fail(std::move(*refusal_));
  if (now >= deadline_) return give_up(Cause::kDeadlineExceeded, "the call's timeout has passed");
  const bool is_last_chance = loop().engine().is_shutting_down();
  if (Backend* const backend = now >= not_before_ || is_last_chance ? choose() : nullptr) {
    return start_attempt(*backend, now);
  }
  if (refusal_ != nullptr && (now >= give_up_at_ || !balancer().awaits_untried(tried_)))
    return fail(std::move(*refusal_));
  if (channel_->is_permanently_unavailable())
    return fail({.payload = {}, .status = channel_->unavailability()});
  if (now >= give_up_at_)
    return give_up(Cause::kPeerUnreachable, "no server took the call within retry_timeout");
  wait(now);
}

void ChannelCall::wait(Time now) {
  if (give_up_at_ == kNever) give_up_at_ = after(now, channel_->retry_timeout_);
  channel_->waiting_.emplace(serial_, this);
  set_timer(now < not_before_ ? std::min(not_before_, give_up_at_) : give_up_at_);
}

void ChannelCall::start_attempt(Backend& backend, Time now) {
  stop_waiting();
  refusal_.reset();
  Counters& counters = loop().context().counters;
  if (attempts_made_ != 0) ++(attempts_.empty() ? counters.calls_retried : counters.calls_hedged);
  // Two attempts cannot both receive into the application's memory.
  const CallOptions options{
      .timeout = until(deadline_, now),
      .response_buffer = attempts_.empty() ? response_buffer_ : std::span<std::byte>(),
      .metadata = &attachments_.metadata,
      .body = &attachments_.body,
      .response_body = &attachments_.response_body};
  tried_.push_back(backend.hash());
  Attempt& attempt = attempts_.emplace_back(Attempt{++attempts_made_,
                                                    backend.shared_from_this(),
                                                    backend.session(),
                                                    {},
                                                    now,
                                                    pending_calls(*backend.session())});
  Callback on_end = [self = shared_from_this(), number = attempt.number](Response response) {
    self->on_attempt_end(number, response);
  };
  // Ping a quiet server first. If the server had died unnoticed, this call could not be retried
  // once it was sent, or would use up another of its attempts.
  if (!is_idempotent_ || possible_runs_ != 0) attempt.session->caller->check_callee_if_quiet();
  MsgBuf payload = Access::share(payload_);
  // `SessionHandle::start`, in lib/endpoint/session_registry.cc, passes the attempt to the Caller.
  const auto started = attempt.session->start(
      {method_, payload.bytes(), &payload, options, attachments_.stream}, CallId());
  if (started.ok()) {
    *started->on_done = std::move(on_end);
    attempt.id = started->id;
  } else {
    loop().context().upcalls.defer(
        [on_end = std::move(on_end), refusal = started.status()]() mutable {
          fail_callback(on_end, refusal, Execution::kNotExecuted);
        });
  }
  // Two attempts cannot share a stream, or a destination that a device may be filling.
  const bool may_hedge = attachments_.stream == nullptr && attachments_.response_body.empty();
  if (is_idempotent_ && may_hedge) set_timer(after(now, channel_->hedge_after_));
}

void ChannelCall::hedge() {
  const Time now = loop().context().clock.now();
  if (is_cancelled_ || now >= deadline_ ||
      attempts_.size() + possible_runs_ >= channel_->max_attempts_)
    return;
  Backend* const backend = choose();
  if (backend != nullptr) {
    if (take_token(now)) start_attempt(*backend, now);
    return;
  }
  // No untried server is ready. Those that refused the call may accept it at the next hedge.
  tried_.clear();
  for (const Attempt& attempt : attempts_) tried_.push_back(attempt.backend->hash());
  set_timer(after(now, channel_->hedge_after_));
}

void ChannelCall::cancel() {
  if (std::exchange(is_cancelled_, true)) return;
  if (attempts_.empty()) return give_up(Cause::kCancelled, "the call was cancelled");
  for (const Attempt& attempt : attempts_) attempt.session->cancel(attempt.id);
}

void ChannelCall::on_attempt_end(std::uint32_t number, Response& response) {
  const auto* const found = std::ranges::find(attempts_, number, &Attempt::number);
  const Attempt attempt = *found;
  attempts_.erase(found);
  if (balancer().weighs_latency() && attachments_.stream == nullptr &&
      response.execution() != Execution::kNotExecuted) {
    // For a failed attempt, the elapsed time is only a lower bound on the latency, so it may only
    // raise the estimate.
    const Duration took = loop().context().clock.refresh() - attempt.started_at;
    if (response.ok() || took > attempt.backend->latency.latency()) {
      balancer().on_answer(*attempt.backend, took, attempt.calls_ahead);
    }
  }
  if (has_ended_) return;
  // A stream or a long poll may have run for hours, so its wait for a server starts afresh.
  if (loop().context().clock.now() - attempt.started_at > channel_->retry_timeout_)
    give_up_at_ = deadline_;
  if (response.ok()) return succeed(*attempt.backend, response);
  on_failure(attempt.backend.get(), *std::move(Access::parts(response)));
}

void ChannelCall::on_failure(Backend* backend, ResponseParts failure) {
  const Time now = loop().context().clock.refresh();
  // A stream that has carried messages is never retried: sent messages are not kept, and a reader
  // must not see any message twice.
  const bool has_streamed =
      attachments_.stream != nullptr && attachments_.stream->has_transferred();
  const Retry kind = has_streamed
                         ? Retry::kNever
                         : classify_failure(failure.status, failure.execution, is_idempotent_);
  const bool has_run = failure.execution != Execution::kNotExecuted;
  execution_ = std::max(execution_, failure.execution);
  possible_runs_ += has_run ? 1 : 0;
  last_error_ = failure.status;
  if (backend != nullptr && !has_run && kind != Retry::kNever) balancer().on_refusal(*backend);
  // Unless the error is the handler's own answer, wait for any hedge that is still in flight.
  const bool is_answer = kind == Retry::kNever && failure.execution == Execution::kExecuted;
  if (!attempts_.empty() && !is_answer) return;
  if (kind != Retry::kNever && is_cancelled_)
    return give_up(Cause::kCancelled, "the call was cancelled");
  if (!retry(kind, failure, now)) fail(std::move(failure));
}

// Returns whether there will be another attempt, or at least a wait for one. Only then may it move
// from `failure`.
bool ChannelCall::retry(Retry kind, ResponseParts& failure, Time now) {
  if (kind == Retry::kNever || possible_runs_ >= channel_->max_attempts_) return false;
  if (kind == Retry::kOtherServer && ++permanent_refusals_ >= channel_->max_attempts_) return false;
  if (give_up_at_ == kNever) give_up_at_ = after(now, channel_->retry_timeout_);
  Backend* const untried = choose();
  if (untried == nullptr && kind == Retry::kOtherServer) {
    if (!balancer().awaits_untried(tried_) || !take_token(now)) return false;
    refusal_ = std::make_unique<ResponseParts>(std::move(failure));
    advance();
    return true;
  }
  if (untried == nullptr) not_before_ = now + back_off_.next(channel_->random_);
  if (std::max(now, not_before_) >= give_up_at_ && kind != Retry::kFailOver) return false;
  if (kind != Retry::kFailOver && !take_token(now)) return false;
  if (untried != nullptr) {
    start_attempt(*untried, now);
    return true;
  }
  if (loop().engine().is_shutting_down()) return false;
  tried_.clear();
  if (!balancer().has_ready()) channel_->maintain_soon();
  advance();
  return true;
}

void ChannelCall::succeed(const Backend& backend, Response& response) {
  // The balancer has switched servers, so the fast path's cached choice must be dropped.
  if (balancer().on_success(backend, tried_)) channel_->on_change();
  // This also cancels any slower attempt, so that it stops writing to the application's memory.
  end();
  if (response_buffer_.empty()) return Access::forward(response, on_done);
  Response owner = std::move(response);
  ResponseParts& parts = *Access::parts(owner);
  fit_response(parts, response_buffer_);
  if (on_done) on_done({}, nullptr, &parts);
}

void ChannelCall::give_up(Cause cause, std::string_view reason) {
  std::string message =
      call_message(channel_->name(), channel_->loop().context().method_names.find(method_), reason);
  const absl::Status last = balancer().has_ready() ? last_error_ : channel_->unavailability();
  if (cause != Cause::kCancelled && !last.ok()) message += concat("; ", last.message());
  fail({.payload = {}, .status = make_status(cause, message)});
}

// The callback runs later, since the application may be in the middle of `call` or `cancel`.
void ChannelCall::fail(ResponseParts failure) {
  failure.execution = execution_;
  if (attempts_made_ == 0) {
    ++loop().context().counters.calls_refused;
    loop().context().call_tally.count_failure(method_, failure.status.code());
  }
  loop().context().upcalls.defer(
      [self = shared_from_this(), failure = std::move(failure)]() mutable {
        if (self->on_done) self->on_done({}, nullptr, &failure);
      });
  end();
}

// The caller must hold a reference to this call, since the channel's reference is dropped here.
void ChannelCall::end() {
  has_ended_ = true;
  stop_waiting();
  for (const Attempt& attempt : attempts_) attempt.session->cancel(attempt.id);
  payload_ = {};
  attachments_.body = {};
  attachments_.response_body = {};
  channel_->calls_.erase(id_.value);
}

}  // namespace rpc::detail
