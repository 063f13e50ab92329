// How the answer to a request gets from its handler, on any thread, to the call layer.
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/stream_state.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

bool is_on_other_thread(const RequestState& state) {
  return !state.session->shared->owner.is_current();
}

/// Has the endpoint's thread run `answer(RequestState&)`.
template <typename Answer>
void post_answer(RequestState& state, Answer answer) {
  if (state.extras != nullptr) state.extras->on_abandoned.reset();
  if (state.stream != nullptr) state.extras->stream->note_answer();
  // The loop may free the request's state, and with it the last reference to the LoopHandle, before
  // `post` returns.
  const std::shared_ptr<LoopHandle> loop = state.session->shared;
  loop->mailbox.post([owner = std::unique_ptr<RequestState>(&state),
                      answer = std::move(answer)]() mutable { answer(*owner.release()); });
}

void post_response(RequestState& state, Bytes payload, MsgBuf* buffer) {
  const std::size_t limit = state.session->shared->max_message_bytes;
  if (payload.size() > limit) return fail(state, too_large("response", payload.size(), limit));
  post_answer(state,
              [response = buffer != nullptr ? std::move(*buffer) : copy_anywhere(nullptr, payload)](
                  RequestState& posted) mutable { respond(posted, response.bytes(), &response); });
}

[[gnu::noinline]] void respond_deferred(RequestState& state, Bytes payload, MsgBuf* buffer) {
  if (is_on_other_thread(state)) return post_response(state, payload, buffer);
  state.dispatcher->answer_deferred(state, absl::OkStatus(), Execution::kExecuted, payload, buffer);
}

/// Returns why the caller stopped waiting for a request whose answer is discarded.
Cause abandonment_cause(const RequestState& state, Time now) {
  return state.deadline <= now ? Cause::kDeadlineExceeded : Cause::kCancelled;
}

/// A handler that fails after the deadline most likely failed because of it. The caller's deadline
/// may be slightly later, and the caller must see a timeout and not an application error.
absl::Status error_to_send(const RequestState& state, const absl::Status& error, Time now) {
  const bool is_late = state.deadline <= now && cause_of(error) == Cause::kApplication;
  return is_late ? deadline_exceeded() : error;
}

}  // namespace

void respond(RequestState& state, Bytes payload, MsgBuf* buffer) {
  if (rarely(state.is_deferred())) return respond_deferred(state, payload, buffer);
  // A null `connection` tells `Dispatcher::run` that the request has been answered.
  Callee& callee = std::exchange(state.connection, nullptr)->callee();
  if (usually(callee.is_ready_for(payload))) return callee.respond_short(state.key, payload);
  state.dispatcher->respond_with_checks(callee, payload, buffer);
}

[[gnu::noinline]] void fail(RequestState& state, absl::Status error, Execution execution) {
  if (!state.is_deferred()) return state.dispatcher->fail_running(error, execution);
  if (!is_on_other_thread(state)) return state.dispatcher->answer_deferred(state, error, execution);
  post_answer(state, [error = std::move(error), execution](RequestState& posted) {
    fail(posted, error, execution);
  });
}

// An exception's message may contain details that the caller must not see, so it goes only to the
// log.
absl::Status unanswered(bool has_thrown) {
  return has_thrown
             ? make_status(Cause::kHandlerThrew, "the handler threw; the server's log says what")
             : make_status(Cause::kRequestDropped, "the handler dropped the request unanswered");
}

[[gnu::noinline]] void Dispatcher::respond_with_checks(Callee& callee, Bytes payload,
                                                       MsgBuf* buffer) {
  if (callee.is_short(payload)) return callee.respond_short(running_.key, payload);
  was_answered_short_ = false;
  // The fast path does not count short responses in `response_bytes`, so it must not count these.
  const bool stays_on_fast_path =
      methods_.has_fast_path(running_.method) && has_room_for_response(payload.size());
  const absl::StatusCode code = stays_on_fast_path
                                    ? callee.respond(running_.key, payload, buffer, {})
                                    : send_response(callee, running_, payload, buffer, {});
  if (code != absl::StatusCode::kOk) methods_.at(running_.method).tally.count_inline_failure(code);
}

void Dispatcher::fail_running(const absl::Status& error, Execution execution) {
  const absl::Status sent = error_to_send(running_, error, context_.clock.now());
  methods_.at(running_.method).tally.count_inline_failure(sent.code());
  std::exchange(running_.connection, nullptr)->callee().fail(running_.key, sent, execution);
}

void Dispatcher::answer_deferred(RequestState& state, const absl::Status& status,
                                 Execution execution, Bytes payload, MsgBuf* buffer) {
  if (state.stream != nullptr && holds_for_stream(state, status, execution, payload, buffer))
    return;
  const Time now = context_.clock.refresh();
  if (execution == Execution::kNotExecuted && cause_of(status) != Cause::kRejected)
    count_refusal(status);
  // The extras are kept until this function returns, since `payload` may point into their metadata.
  const std::unique_ptr<RequestExtras> extras = std::move(state.extras);
  if (extras != nullptr) notify_observers(state, *extras, status, payload.size());
  const Metadata none;
  const Metadata& metadata = extras != nullptr ? extras->response_metadata : none;
  const Body* const body =
      extras != nullptr && !extras->response_body.empty() ? &extras->response_body : nullptr;
  Callee* const callee = release_deferred(state);
  absl::StatusCode code = status.code();
  if (callee == nullptr) {
    code = code_of(abandonment_cause(state, now));
  } else if (!status.ok()) {
    const absl::Status sent = error_to_send(state, status, now);
    code = sent.code();
    callee->fail(state.key, sent, execution, metadata);
  } else if (metadata.empty() && body == nullptr && callee->is_short(payload)) {
    callee->respond_short(state.key, payload);
    methods_.at(state.method).count_response(0);
  } else {
    code = send_response(*callee, state, payload, buffer, {metadata.bytes(), body});
  }
  methods_.at(state.method).tally.count(code, now - state.deferred_at);
}

// An answer ends the stream at the caller, so it must not overtake the stream's messages. Returns
// true if the answer is held until they are delivered, or was replaced by a cancellation.
[[gnu::noinline]] bool Dispatcher::holds_for_stream(RequestState& state, const absl::Status& status,
                                                    Execution execution, Bytes payload,
                                                    MsgBuf* buffer) {
  StreamState& stream = *state.extras->stream;
  if (const absl::Status reason = stream.cancel_reason(); !reason.ok() && reason != status) {
    answer_deferred(state, reason, Execution::kExecuted);
    return true;
  }
  if (stream.end_with_answer()) return false;
  // An error is sent without the body.
  if (!status.ok()) state.extras->response_body = {};
  const std::size_t bytes = payload.size() + state.extras->response_body.size();
  if (!may_hold_answer(state.peer, bytes)) {
    return holds_for_stream(state, pool_exhausted(bytes, context_.pool.limit_bytes()),
                            Execution::kExecuted, {}, nullptr);
  }
  context_.unpooled_bytes.acquire(state.peer, bytes);
  context_.memory.acquire(state.peer, bytes);
  state.held_bytes += bytes;
  update_pressure();
  state.extras->on_abandoned.reset();
  state.is_watched = false;
  // The handler has finished, so a slow reader must not keep the method's next request waiting.
  if (state.passed_gate_at != kNever) scheduler_.leave_gate(state);
  state.passed_gate_at = kNever;
  stream.after_delivery([this, owner = std::unique_ptr<RequestState>(&state), status, execution,
                         bytes,
                         response = buffer != nullptr ? std::move(*buffer)
                                                      : copy_anywhere(nullptr, payload)]() mutable {
    context_.unpooled_bytes.release(owner->peer, bytes);
    answer_deferred(*owner.release(), status, execution, response.bytes(), &response);
  });
  return true;
}

// A held answer stays for as long as its reader likes, so it is kept out of the pool. A peer's
// first may exceed its share, since the same answer to a call without a stream could.
bool Dispatcher::may_hold_answer(PeerId peer, std::size_t bytes) const {
  const FairQuota& unpooled = context_.unpooled_bytes;
  return bytes <= MemoryShares::kTinyBytes ||
         (unpooled.has_room(peer, bytes) && (unpooled.held_by(peer) <= MemoryShares::kTinyBytes ||
                                             context_.memory.has_room(peer, bytes)));
}

[[gnu::noinline]] void Dispatcher::notify_observers(const RequestState& state,
                                                    RequestExtras& extras, absl::Status outcome,
                                                    std::size_t payload_bytes) {
  if (extras.on_answer.empty()) return;
  if (state.is_abandoned) {
    outcome =
        make_status(abandonment_cause(state, context_.clock.now()), "the caller stopped waiting");
  } else if (outcome.ok()) {
    outcome = check_size(
        "response",
        {payload_bytes, extras.response_metadata.bytes().size(), extras.response_body.size()},
        state.connection->max_message_bytes());
  }
  for (auto observer = extras.on_answer.rbegin(); observer != extras.on_answer.rend(); ++observer) {
    context_.upcalls.run([&] { (*observer)(outcome, extras.response_metadata); });
  }
}

absl::StatusCode Dispatcher::send_response(Callee& callee, const RequestState& state, Bytes payload,
                                           MsgBuf* buffer, const OutboundParts& parts) {
  const std::size_t body_bytes = parts.body != nullptr ? parts.body->size() : 0;
  if (std::max(payload.size(), body_bytes) <= callee.max_message_bytes()) {
    methods_.at(state.method)
        .count_response(body_bytes + (callee.is_short(payload) ? 0 : payload.size()));
  }
  methods_.set_fast_path(state.method, 0);
  return callee.respond(state.key, payload, buffer, parts);
}

}  // namespace rpc::detail
