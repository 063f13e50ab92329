#include "lib/endpoint/dispatcher.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"

namespace rpc::detail {

void deliver(Ticket& ticket, Answer&& answer) {
  if (!ticket.is_deferred()) return ticket.dispatcher->answer(ticket, std::move(answer));
  // The loop may free the ticket, and with it the last share of the link, before `post` returns.
  const std::shared_ptr<LoopLink> link = ticket.session->link;
  if (link->owner.is_current()) return ticket.dispatcher->answer(ticket, std::move(answer));
  link->mailbox.post(
      [owner = std::unique_ptr<Ticket>(&ticket), answer = std::move(answer)]() mutable {
        Ticket& posted = *owner.release();
        posted.dispatcher->answer(posted, std::move(answer));
      });
}

absl::Status unanswered(const std::exception_ptr& exception) {
  if (exception == nullptr) {
    return make_status(Cause::kRequestDropped, "the handler dropped the request unanswered");
  }
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    return make_status(Cause::kHandlerThrew, concat("the handler threw: ", error.what()));
  } catch (...) {
    return make_status(Cause::kHandlerThrew, "the handler threw");
  }
}

void Dispatcher::serve(MethodId method, Handler handler) {
  if (method >= handlers_.size()) handlers_.resize(method + std::size_t{1});
  // The old one may be running.
  if (handlers_[method] != nullptr)
    context().upcalls.defer([old = std::move(handlers_[method])] {});
  if (handler) handlers_[method] = std::make_unique<Handler>(std::move(handler));
}

[[gnu::flatten]] void Dispatcher::on_request(Connection& connection, CallKey call,
                                             WholeRequest request) {
  Counters& counters = context().counters;
  const MethodId method = request.method;
  if (!serves(method)) [[unlikely]] {
    return refuse_unknown(connection, call, method);
  }
  Handler& handler = *handlers_[method];
  ++counters.requests_handled;
  ++counters.pending_requests;
  running_.connection = &connection;
  running_.call = call;
  running_.deadline = request.deadline;
  try {
    handler(running_, method, request.payload, request.buffer);
  } catch (...) {
    return on_unanswered(method, std::current_exception());
  }
  if (running_.connection != nullptr) [[unlikely]] {
    on_unanswered(method, nullptr);
  }
}

[[gnu::noinline]] void Dispatcher::refuse_unknown(Connection& connection, CallKey call,
                                                  MethodId method) {
  ++context().counters.requests_refused;
  connection.callee().fail(call, unknown_method(method), Execution::kNotExecuted);
}

[[gnu::noinline]] void Dispatcher::on_unanswered(MethodId method,
                                                 const std::exception_ptr& exception) {
  absl::Status status = unanswered(exception);
  if (exception != nullptr) log_exception(status, method, context().now);
  if (running_.connection != nullptr) answer(running_, {.error = std::move(status)});
}

void Dispatcher::log_exception(const absl::Status& status, MethodId method, Time now) {
  const std::lock_guard lock(log_mutex_);
  if (!exception_log_.allow(now)) return;
  log(LogLevel::kWarning, concat("method ", method, ": ", status.message()));
}

Ticket* Dispatcher::defer() {
  if (spare_tickets_.empty()) spare_tickets_.push_back(std::make_unique<Ticket>());
  Ticket* ticket = spare_tickets_.back().release();
  spare_tickets_.pop_back();
  ticket->is_abandoned.store(false, std::memory_order_relaxed);
  ticket->dispatcher = this;
  ticket->connection = std::exchange(running_.connection, nullptr);
  ticket->call = running_.call;
  ticket->deadline = running_.deadline;
  ticket->session = sessions_.handle_of(*ticket->connection);
  ticket->return_to = nullptr;
  ticket->connection->callee().defer(ticket->call, *ticket);
  return ticket;
}

void Dispatcher::respond(Ticket& ticket, Bytes payload) {
  if (ticket.is_abandoned.load(std::memory_order_relaxed) ||
      payload.size() > ticket.connection->terms().max_message_bytes) [[unlikely]] {
    return respond_without_pool(ticket, payload);
  }
  if (!Payload::needs_block(payload.size())) {
    ticket.connection->make_room();
    ticket.connection->callee().respond_small(ticket.call, payload);
    return retire(ticket);
  }
  Block* block = context().pool.allocate(payload.size());
  if (block == nullptr) [[unlikely]] {
    return respond_without_pool(ticket, payload);
  }
  Payload copy;
  copy.copy_from(payload, block);
  ticket.connection->callee().respond(ticket.call, std::move(copy));
  retire(ticket);
}

bool Dispatcher::respond_at_once(Ticket& ticket, Bytes payload) {
  if (rarely(ticket.is_deferred()) || !ticket.connection->takes_small(payload.size())) return false;
  Connection& connection = *ticket.connection;
  connection.callee().respond_small(ticket.call, payload);
  ticket.connection = nullptr;
  --connection.context().counters.pending_requests;
  return true;
}

[[gnu::noinline]] void Dispatcher::respond_without_pool(Ticket& ticket, Bytes payload) {
  if (ticket.is_abandoned) return retire(ticket);
  const wire::Limits& terms = ticket.connection->terms();
  if (payload.size() > terms.max_message_bytes) {
    answer(ticket, {.error = too_large("response", payload.size(), terms.max_message_bytes)});
  } else if (payload.size() > terms.max_datagram_bytes) {
    answer(ticket, {.error = pool_exhausted(payload.size(), context().pool.limit_bytes())});
  } else {
    // The handler has run, so a small answer is not worth losing. The slots bound these.
    answer(ticket, {.response = Payload(copy_anywhere(nullptr, payload))});
  }
}

void Dispatcher::answer(Ticket& ticket, Answer&& answer) {
  if (ticket.is_abandoned.load(std::memory_order_relaxed)) return retire(ticket);
  const std::uint32_t limit = ticket.connection->terms().max_message_bytes;
  if (answer.response.size() > limit) {
    answer.error = too_large("response", answer.response.size(), limit);
  }
  Callee& callee = ticket.connection->callee();
  if (answer.error.ok()) {
    callee.respond(ticket.call, std::move(answer.response));
  } else {
    callee.fail(ticket.call, answer.error, answer.execution);
  }
  retire(ticket);
}

void Dispatcher::retire(Ticket& ticket) {
  --context().counters.pending_requests;
  ticket.connection = nullptr;
  if (ticket.is_deferred()) [[unlikely]] {
    keep_for_reuse(ticket);
  }
}

[[gnu::noinline]] void Dispatcher::keep_for_reuse(Ticket& ticket) {
  ticket.session->link->loop.notice_work();
  ticket.session.reset();
  spare_tickets_.emplace_back(&ticket);
}

}  // namespace rpc::detail
