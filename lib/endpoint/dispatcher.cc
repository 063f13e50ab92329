#include "lib/endpoint/dispatcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

bool is_on_other_thread(const Ticket& ticket) {
  return ticket.is_deferred() && !ticket.session->shared->owner.is_current();
}

/// Has the endpoint's thread run `answer(Ticket&)`.
template <typename Answer>
void post_answer(Ticket& ticket, Answer answer) {
  // The loop may free the ticket, and with it the last share of the handle, before `post` returns.
  const std::shared_ptr<LoopHandle> loop = ticket.session->shared;
  loop->mailbox.post([owner = std::unique_ptr<Ticket>(&ticket),
                      answer = std::move(answer)]() mutable { answer(*owner.release()); });
}

/// Null if nobody waits for the answer. Endpoint's thread only.
Callee* use_up(Ticket& ticket) {
  if (rarely(ticket.is_deferred())) return ticket.dispatcher->redeem(ticket);
  return &std::exchange(ticket.connection, nullptr)->callee();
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
  Callee* const callee = use_up(ticket);
  if (callee == nullptr) return;
  if (callee->respond_short(ticket.key, payload))
    return ticket.dispatcher->count_short_response(ticket);
  ticket.dispatcher->respond_long(*callee, ticket, payload, buffer);
}

}  // namespace

void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer) {
  if (rarely(ticket.is_deferred())) return respond_deferred(ticket, payload, buffer);
  Callee& callee = *use_up(ticket);
  if (usually(callee.respond_short(ticket.key, payload))) return;
  ticket.dispatcher->respond_long(callee, ticket, payload, buffer);
}

[[gnu::noinline]] void fail(Ticket& ticket, absl::Status error, Execution execution) {
  if (is_on_other_thread(ticket)) {
    return post_answer(ticket, [error = std::move(error), execution](Ticket& posted) {
      fail(posted, error, execution);
    });
  }
  if (execution == Execution::kNotExecuted) ticket.dispatcher->count_refusal(error);
  if (Callee* const callee = use_up(ticket)) callee->fail(ticket.key, error, execution);
}

// An exception's text may hold what the caller must not see, so only the log has it.
absl::Status unanswered(bool has_thrown) {
  return has_thrown
             ? make_status(Cause::kHandlerThrew, "the handler threw; the server's log says what")
             : make_status(Cause::kRequestDropped, "the handler dropped the request unanswered");
}

Dispatcher::Dispatcher(CallContext& context, SessionRegistry& sessions, Alarm& alarm)
    : context_(context),
      deferred_(context.config.max_pending_requests),
      sessions_(sessions),
      scheduler_(methods_, context, alarm) {
  running_.dispatcher = this;
}

void Dispatcher::serve(MethodId id, Handler handler, bool on_workers, const ServeOptions& options) {
  ServedMethod& method = methods_.add(id);
  // Two services may have chosen one number. A program that means it is told only once.
  if (handler && method.handler != nullptr && !std::exchange(method.was_replaced, true)) {
    log(LogLevel::kWarning,
        concat("method ", id, " was already served, and its handler is now replaced; if that is ",
               "meant, remove the old one first with serve(", id, ", {})"));
  }
  // The old one may be running.
  if (method.handler != nullptr && !method.on_workers) {
    context_.upcalls.defer([old = std::move(method.handler)] {});
  }
  method.handler = handler ? std::make_shared<Handler>(std::move(handler)) : nullptr;
  method.on_workers = on_workers && method.handler != nullptr;
  method.is_limited = options.max_concurrency != 0;
  method.runs_to_time = std::numeric_limits<std::uint8_t>::max();
  method.run_time.reset();
  method.gate.set_servers(method.is_limited ? options.max_concurrency : ServedMethod::kUnlimited);
  methods_.shortcut(id) = {};
  scheduler_.open_gate(method);
}

void Dispatcher::on_request(Connection& connection, const WholeRequest& request) {
  running_.connection = &connection;
  running_.key = request.key;
  running_.deadline = request.deadline;
  running_.method = request.method;
  if (request.buffer != nullptr || rarely(!methods_.has_shortcut(request.method)) ||
      rarely(connection.closing() != Cause::kNone) || rarely(is_pressed_) ||
      context_.deadline_clock.has_passed(request.deadline)) {
    return dispatch(request.payload, request.buffer);
  }
  ++requests_handled_;
  MethodTable::Shortcut& shortcut = methods_.shortcut(request.method);
  --shortcut.runs_left;
  run(*shortcut.handler, request.payload, nullptr);
}

[[gnu::noinline]] void Dispatcher::dispatch(Bytes payload, MsgBuf* buffer) {
  const MethodId id = running_.method;
  const Time now = context_.clock.refresh();
  const std::optional<Time> start_by = admit(
      *running_.connection, {running_.key, running_.deadline, id, payload}, buffer == nullptr);
  if (!start_by) {
    running_.connection = nullptr;
    return;
  }
  ++requests_handled_;
  ServedMethod& method = methods_.at(id);
  if (!scheduler_.may_run_now(method)) {
    const PeerId peer = running_.connection->link().peer();
    // It will soon be answered, so its response counts against its peer's share from now.
    running_.held_bytes = payload.size() + method.response_bytes;
    scheduler_.submit(method, std::make_unique<QueuedRequest>(
                                  peer, Request(running_, id, payload, buffer), *start_by));
    running_.held_bytes = 0;
    return;
  }
  // The handler may take the payload before it defers, and is then still likely to hold it.
  running_.held_bytes = payload.size();
  was_answered_short_ = true;
  run(*method.handler, payload, buffer);
  if (was_answered_short_) method.count_response(0);
  running_.held_bytes = 0;
  scheduler_.count_run(method, now);
  // One run in so many is timed, in case the handler has become slow.
  constexpr std::uint32_t kUntimedRuns = 127;
  const bool may_skip_checks = method.is_quick() && method.response_bytes == 0;
  methods_.shortcut(id) = {method.handler.get(), may_skip_checks ? kUntimedRuns : 0};
}

void Dispatcher::run(Handler& handler, Bytes payload, MsgBuf* buffer) {
  try {
    handler(running_, running_.method, payload, buffer);
  } catch (...) {
    return on_unanswered(std::current_exception());
  }
  if (rarely(running_.connection != nullptr)) on_unanswered(nullptr);
}

[[gnu::noinline]] void Dispatcher::respond_long(Callee& callee, const Ticket& ticket, Bytes payload,
                                                MsgBuf* buffer) {
  if (&ticket == &running_) was_answered_short_ = false;
  if (payload.size() <= callee.max_message_bytes()) {
    methods_.at(ticket.method).count_response(payload.size());
  }
  methods_.shortcut(ticket.method).runs_left = 0;
  callee.respond_long(ticket.key, payload, buffer);
}

[[gnu::noinline]] void Dispatcher::on_unanswered(const std::exception_ptr& exception) {
  if (exception != nullptr) log_exception(exception, running_.method, context_.clock.now());
  if (running_.connection != nullptr) fail(running_, unanswered(exception != nullptr));
}

void Dispatcher::log_exception(const std::exception_ptr& exception, MethodId method, Time now) {
  std::unique_lock lock(log_mutex_);
  if (!exception_logs_[method].allow(now)) return;
  lock.unlock();
  std::string message = concat("method ", method, ": the handler threw");
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    message += concat(": ", error.what());
  } catch (...) {
    message += " something that is not a std::exception";
  }
  log(LogLevel::kWarning, message);
}

Ticket* Dispatcher::defer(std::size_t payload_bytes) {
  if (spare_tickets_.empty()) spare_tickets_.push_back(std::make_unique<Ticket>());
  Ticket* ticket = spare_tickets_.back().release();
  spare_tickets_.pop_back();
  was_answered_short_ = false;
  ticket->is_abandoned.store(false, std::memory_order_relaxed);
  ticket->dispatcher = this;
  ticket->connection = std::exchange(running_.connection, nullptr);
  ticket->key = running_.key;
  ticket->deadline = running_.deadline;
  ticket->session = sessions_.handle_of(*ticket->connection);
  ticket->method = running_.method;
  ticket->return_to = nullptr;
  ticket->peer = ticket->connection->link().peer();
  ticket->held_bytes = std::max(running_.held_bytes, payload_bytes);
  ticket->passed_gate_at = kNever;
  deferred_.acquire(ticket->peer);
  context_.memory.acquire(ticket->peer, ticket->held_bytes);
  update_pressure();
  ticket->connection->callee().defer(ticket->key, *ticket);
  return ticket;
}

[[gnu::noinline]] Callee* Dispatcher::redeem(Ticket& ticket) {
  deferred_.release(ticket.peer);
  context_.memory.release(ticket.peer, ticket.held_bytes);
  update_pressure();
  if (ticket.passed_gate_at != kNever) scheduler_.leave_gate(ticket);
  ticket.session->shared->notice_work();
  ticket.session.reset();
  spare_tickets_.emplace_back(&ticket);
  if (ticket.is_abandoned.load(std::memory_order_relaxed)) return nullptr;
  ticket.connection->callee().resume(ticket.key);
  return &ticket.connection->callee();
}

void Dispatcher::update_pressure() {
  is_pressed_ = deferred_.used() != 0 &&
                (!deferred_.has_room_for_all() || !context_.memory.has_room_for_all());
}

}  // namespace rpc::detail
