// How the answer to a request gets from its handler, on any thread, to the call layer.
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/stream_state.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

bool is_on_other_thread(const Ticket& ticket) {
  return !ticket.session->shared->owner.is_current();
}

/// Has the endpoint's thread run `answer(Ticket&)`.
template <typename Answer>
void post_answer(Ticket& ticket, Answer answer) {
  if (ticket.extras != nullptr) ticket.extras->on_abandoned.reset();
  if (ticket.stream != nullptr) ticket.extras->stream->note_answer();
  // The loop may free the request's state, and with it the last reference to the LoopHandle, before
  // `post` returns.
  const std::shared_ptr<LoopHandle> loop = ticket.session->shared;
  loop->mailbox.post([owner = std::unique_ptr<Ticket>(&ticket),
                      answer = std::move(answer)]() mutable { answer(*owner.release()); });
}

void post_response(Ticket& ticket, Bytes payload, MsgBuf* buffer) {
  const std::size_t limit = ticket.session->shared->max_message_bytes;
  if (payload.size() > limit) return fail(ticket, too_large("response", payload.size(), limit));
  post_answer(ticket,
              [response = buffer != nullptr ? std::move(*buffer) : copy_anywhere(nullptr, payload)](
                  Ticket& posted) mutable { respond(posted, response.bytes(), &response); });
}

[[gnu::noinline]] void respond_deferred(Ticket& ticket, Bytes payload, MsgBuf* buffer) {
  if (is_on_other_thread(ticket)) return post_response(ticket, payload, buffer);
  ticket.dispatcher->answer_deferred(ticket, absl::OkStatus(), Execution::kExecuted, payload,
                                     buffer);
}

/// Returns why the caller stopped waiting for a request whose answer is discarded.
Cause abandonment_cause(const Ticket& ticket, Time now) {
  return ticket.deadline <= now ? Cause::kDeadlineExceeded : Cause::kCancelled;
}

/// A handler that fails after the deadline most likely failed because of it. The caller's deadline
/// may be slightly later, and the caller must see a timeout and not an application error.
const absl::Status& error_to_send(const Ticket& ticket, const absl::Status& error, Time now) {
  const bool is_late = ticket.deadline <= now && cause_of(error) == Cause::kApplication;
  return is_late ? deadline_exceeded() : error;
}

}  // namespace

void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer) {
  if (rarely(ticket.is_deferred())) return respond_deferred(ticket, payload, buffer);
  Callee& callee = std::exchange(ticket.connection, nullptr)->callee();
  if (usually(callee.respond_short(ticket.key, payload))) return;
  ticket.dispatcher->respond_long(callee, payload, buffer);
}

[[gnu::noinline]] void fail(Ticket& ticket, absl::Status error, Execution execution) {
  if (!ticket.is_deferred()) return ticket.dispatcher->fail_running(error, execution);
  if (!is_on_other_thread(ticket))
    return ticket.dispatcher->answer_deferred(ticket, error, execution);
  post_answer(ticket, [error = std::move(error), execution](Ticket& posted) {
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

[[gnu::noinline]] void Dispatcher::respond_long(Callee& callee, Bytes payload, MsgBuf* buffer) {
  was_answered_short_ = false;
  const absl::StatusCode code = send_response(callee, running_, payload, buffer, {});
  if (code != absl::StatusCode::kOk) methods_.at(running_.method).tally.count_inline_failure(code);
}

void Dispatcher::fail_running(const absl::Status& error, Execution execution) {
  const absl::Status& sent = error_to_send(running_, error, context_.clock.now());
  methods_.at(running_.method).tally.count_inline_failure(sent.code());
  std::exchange(running_.connection, nullptr)->callee().fail(running_.key, sent, execution);
}

void Dispatcher::answer_deferred(Ticket& ticket, const absl::Status& status, Execution execution,
                                 Bytes payload, MsgBuf* buffer) {
  if (ticket.stream != nullptr && holds_for_stream(ticket, status, execution, payload, buffer))
    return;
  const Time now = context_.clock.refresh();
  if (execution == Execution::kNotExecuted && cause_of(status) != Cause::kRejected)
    count_refusal(status);
  // The extras are kept until this function returns, since `payload` may point into their metadata.
  const std::unique_ptr<RequestExtras> extras = std::move(ticket.extras);
  if (extras != nullptr) notify_observers(ticket, *extras, status, payload.size());
  const Metadata none;
  const Metadata& metadata = extras != nullptr ? extras->response_metadata : none;
  const Body* const body =
      extras != nullptr && !extras->response_body.empty() ? &extras->response_body : nullptr;
  Callee* const callee = release_deferred(ticket);
  absl::StatusCode code = status.code();
  if (callee == nullptr) {
    code = code_of(abandonment_cause(ticket, now));
  } else if (!status.ok()) {
    const absl::Status& sent = error_to_send(ticket, status, now);
    code = sent.code();
    callee->fail(ticket.key, sent, execution, metadata);
  } else if (metadata.empty() && body == nullptr && callee->respond_short(ticket.key, payload)) {
    methods_.at(ticket.method).count_response(0);
  } else {
    code = send_response(*callee, ticket, payload, buffer, {metadata.bytes(), body});
  }
  methods_.at(ticket.method).tally.count(code, now - ticket.deferred_at);
}

// An answer ends the stream at the caller, so it must not overtake the stream's messages. Returns
// true if the answer is held until they are delivered, or was replaced by a cancellation.
[[gnu::noinline]] bool Dispatcher::holds_for_stream(Ticket& ticket, const absl::Status& status,
                                                    Execution execution, Bytes payload,
                                                    MsgBuf* buffer) {
  StreamState& stream = *ticket.extras->stream;
  if (const absl::Status reason = stream.cancel_reason(); !reason.ok() && reason != status) {
    answer_deferred(ticket, reason, Execution::kExecuted);
    return true;
  }
  if (stream.end_with_answer()) return false;
  ticket.extras->on_abandoned.reset();
  // The handler has finished, so a slow reader must not keep the method's next request waiting.
  if (ticket.passed_gate_at != kNever) scheduler_.leave_gate(ticket);
  ticket.passed_gate_at = kNever;
  stream.after_delivery([this, owner = std::unique_ptr<Ticket>(&ticket), status, execution,
                         response = buffer != nullptr
                                        ? std::move(*buffer)
                                        : copy_anywhere(&context_.pool, payload)]() mutable {
    answer_deferred(*owner.release(), status, execution, response.bytes(), &response);
  });
  return true;
}

[[gnu::noinline]] void Dispatcher::notify_observers(const Ticket& ticket, RequestExtras& extras,
                                                    absl::Status outcome,
                                                    std::size_t payload_bytes) {
  if (extras.on_answer.empty()) return;
  if (ticket.is_abandoned) {
    outcome =
        make_status(abandonment_cause(ticket, context_.clock.now()), "the caller stopped waiting");
  } else if (outcome.ok()) {
    outcome = check_size(
        "response",
        {payload_bytes, extras.response_metadata.bytes().size(), extras.response_body.size()},
        ticket.connection->max_message_bytes());
  }
  for (auto observer = extras.on_answer.rbegin(); observer != extras.on_answer.rend(); ++observer) {
    context_.upcalls.run([&] { (*observer)(outcome, extras.response_metadata); });
  }
}

absl::StatusCode Dispatcher::send_response(Callee& callee, const Ticket& ticket, Bytes payload,
                                           MsgBuf* buffer, const OutboundParts& parts) {
  const std::size_t body_bytes = parts.body != nullptr ? parts.body->size() : 0;
  if (std::max(payload.size(), body_bytes) <= callee.max_message_bytes()) {
    methods_.at(ticket.method)
        .count_response(body_bytes + (callee.is_short(payload) ? 0 : payload.size()));
  }
  methods_.set_fast_path(ticket.method, 0);
  return callee.respond(ticket.key, payload, buffer, parts);
}

}  // namespace rpc::detail
