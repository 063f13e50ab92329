#include "lib/endpoint/dispatcher.h"

#include <algorithm>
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
  if (Callee* const callee = use_up(ticket)) callee->respond(ticket.key, payload, buffer);
}

}  // namespace

void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer) {
  if (rarely(ticket.is_deferred())) return respond_deferred(ticket, payload, buffer);
  use_up(ticket)->respond(ticket.key, payload, buffer);
}

[[gnu::noinline]] void fail(Ticket& ticket, absl::Status error, Execution execution) {
  if (is_on_other_thread(ticket)) {
    return post_answer(ticket, [error = std::move(error), execution](Ticket& posted) {
      fail(posted, error, execution);
    });
  }
  if (Callee* const callee = use_up(ticket)) callee->fail(ticket.key, error, execution);
}

// An exception's text may hold what the caller must not see, so only the log has it.
absl::Status unanswered(bool has_thrown) {
  return has_thrown
             ? make_status(Cause::kHandlerThrew, "the handler threw; the server's log says what")
             : make_status(Cause::kRequestDropped, "the handler dropped the request unanswered");
}

Dispatcher::Dispatcher(CallContext& context, SessionRegistry& sessions, std::size_t workers)
    : context_(context),
      deferred_(context.config.max_pending_requests),
      sessions_(sessions),
      worker_count_(workers) {
  running_.dispatcher = this;
}

void Dispatcher::serve(MethodId method, Handler handler, bool on_workers) {
  HandlerTable::Entry entry;
  if (handler) {
    if (on_workers && workers_ == nullptr) workers_ = std::make_unique<WorkerPool>(worker_count_);
    (on_workers ? entry.on_workers : entry.on_loop) = std::make_shared<Handler>(std::move(handler));
  }
  runs_to_time_.resize(std::max<std::size_t>(runs_to_time_.size(), method + 1U));
  runs_to_time_[method] = kTimedRuns;
  // The old one may be running.
  if (auto old = handlers_.set(method, std::move(entry)).on_loop) {
    context_.upcalls.defer([old = std::move(old)] {});
  }
}

void Dispatcher::on_request(Connection& connection, const WholeRequest& request) {
  running_.connection = &connection;
  running_.key = request.key;
  running_.deadline = request.deadline;
  Handler* const handler = handlers_.on_loop(request.method);
  if (rarely(handler == nullptr) || rarely(connection.closing() != Cause::kNone) ||
      rarely(!deferred_.has_room()) || context_.deadline_clock.has_passed(request.deadline)) {
    return submit_or_refuse(request.method, request.payload, request.buffer);
  }
  ++requests_handled_;
  running_method_ = request.method;
  if (rarely(runs_to_time_[request.method] != 0))
    return run_timed(*handler, request.payload, request.buffer);
  run(*handler, request.payload, request.buffer);
}

void Dispatcher::run(Handler& handler, Bytes payload, MsgBuf* buffer) {
  try {
    handler(running_, running_method_, payload, buffer);
  } catch (...) {
    return on_unanswered(std::current_exception());
  }
  if (rarely(running_.connection != nullptr)) on_unanswered(nullptr);
}

// A handler is timed until it has proved quick, since the requests behind a slow one may expire.
[[gnu::noinline]] void Dispatcher::run_timed(Handler& handler, Bytes payload, MsgBuf* buffer) {
  const Time started_at = context_.clock.refresh();
  run(handler, payload, buffer);
  const bool was_quick = context_.clock.refresh() - started_at <= DeadlineClock::kQuickBurst;
  std::uint8_t& runs = runs_to_time_[running_method_];
  runs = was_quick ? runs - 1 : kTimedRuns;
  if (!was_quick) context_.deadline_clock.stop_sharing();
}

[[gnu::noinline]] void Dispatcher::submit_or_refuse(MethodId method, Bytes payload,
                                                    MsgBuf* buffer) {
  Connection& connection = *running_.connection;
  if (running_.deadline != kNever) context_.clock.refresh();
  const absl::Status objection = objection_to(connection, method, running_.deadline);
  if (!objection.ok()) return refuse_request(connection, running_.key, objection);
  ++requests_handled_;
  workers_->submit(handlers_.on_workers(method), Request(running_, method, payload, buffer));
}

absl::Status Dispatcher::objection_to(const Connection& connection, MethodId method,
                                      Time deadline) {
  if (deadline <= context_.clock.now()) return deadline_exceeded();
  if (const Cause closing = connection.closing(); closing != Cause::kNone) {
    return make_status(closing, closing == Cause::kShuttingDown ? "it is shutting down"
                                                                : "it is closing the session");
  }
  if (!deferred_.has_room()) {
    return make_status(Cause::kOverloaded,
                       concat("it has reached its max_pending_requests of ", deferred_.limit()));
  }
  const bool is_served =
      handlers_.on_loop(method) != nullptr || handlers_.on_workers(method) != nullptr;
  return is_served ? absl::OkStatus() : unknown_method(method);
}

[[gnu::noinline]] void Dispatcher::on_unanswered(const std::exception_ptr& exception) {
  if (exception != nullptr) log_exception(exception, running_method_, context_.clock.now());
  if (running_.connection != nullptr) fail(running_, unanswered(exception != nullptr));
}

void Dispatcher::log_exception(const std::exception_ptr& exception, MethodId method, Time now) {
  const std::lock_guard lock(log_mutex_);
  if (!exception_logs_[method].allow(now)) return;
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

Ticket* Dispatcher::defer() {
  if (spare_tickets_.empty()) spare_tickets_.push_back(std::make_unique<Ticket>());
  Ticket* ticket = spare_tickets_.back().release();
  spare_tickets_.pop_back();
  deferred_.acquire();
  ticket->is_abandoned.store(false, std::memory_order_relaxed);
  ticket->dispatcher = this;
  ticket->connection = std::exchange(running_.connection, nullptr);
  ticket->key = running_.key;
  ticket->deadline = running_.deadline;
  ticket->session = sessions_.handle_of(*ticket->connection);
  ticket->return_to = nullptr;
  ticket->connection->callee().defer(ticket->key, *ticket);
  return ticket;
}

[[gnu::noinline]] Callee* Dispatcher::redeem(Ticket& ticket) {
  deferred_.release();
  ticket.session->shared->notice_work();
  ticket.session.reset();
  spare_tickets_.emplace_back(&ticket);
  if (ticket.is_abandoned.load(std::memory_order_relaxed)) return nullptr;
  ticket.connection->callee().resume(ticket.key);
  return &ticket.connection->callee();
}

}  // namespace rpc::detail
