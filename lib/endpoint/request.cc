#include "librpc/request.h"

#include <exception>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/event_loop.h"
#include "lib/endpoint/stream_state.h"
#include "lib/memory/access.h"

namespace rpc {
namespace detail {
namespace {

[[noreturn, gnu::noinline]] void throw_answered() {
  throw UsageError("this Request has already been answered or moved from");
}

Ticket& pending_state(const RequestParts& parts) {
  if (parts.ticket == nullptr) throw_answered();
  return *parts.ticket;
}

Ticket& take_state(RequestParts& parts) {
  Ticket& ticket = pending_state(parts);
  parts.ticket = nullptr;
  return ticket;
}

/// Returns the endpoint's buffer pool, or null if the request is answered or this is not the
/// endpoint's thread.
BufferPool* usable_pool(const Ticket* ticket) {
  if (ticket == nullptr ||
      (ticket->is_deferred() && !ticket->session->shared->owner.is_current())) {
    return nullptr;
  }
  return &ticket->dispatcher->context().pool;
}

Time clock_of(const Ticket& ticket) {
  return ticket.is_deferred() ? ticket.session->shared->clock.now()
                              : ticket.dispatcher->context().clock.refresh();
}

void own_payload(RequestParts& parts) {
  if (parts.payload.empty() || !parts.buffer.empty()) return;
  parts.buffer = copy_anywhere(usable_pool(parts.ticket), parts.payload);
  parts.payload = parts.buffer.bytes();
}

/// Defers the request, which must not have been answered, unless it is deferred already. The
/// payload is not copied.
Ticket& defer(RequestParts& parts) {
  if (!parts.ticket->is_deferred()) {
    parts.ticket = parts.ticket->dispatcher->defer(parts.payload.size());
  }
  return *parts.ticket;
}

Ticket& deferred_state(RequestParts& parts) {
  if (parts.ticket == nullptr) throw_answered();
  return defer(parts);
}

RequestParts take_over(RequestParts& parts) {
  own_payload(parts);
  if (parts.ticket != nullptr) defer(parts).return_to = nullptr;
  return std::exchange(parts, {});
}

}  // namespace

void forward(Request& request, Handler& to) {
  RequestParts& parts = Access::parts(request);
  to(take_state(parts), parts.method, parts.payload, &parts.buffer);
}

}  // namespace detail

Request::Request(Request&& other) noexcept : parts_(detail::take_over(other.parts_)) {}

Request& Request::operator=(Request&& other) noexcept {
  detail::RequestParts taken = detail::take_over(other.parts_);
  if (parts_.ticket != nullptr) drop();
  parts_ = std::move(taken);
  return *this;
}

void Request::drop() noexcept {
  detail::Ticket& ticket = *std::exchange(parts_.ticket, nullptr);
  // While the handler is running, the code that invoked it fails the request, since only that code
  // can tell whether the handler threw.
  if (!ticket.is_deferred()) return;
  if (ticket.return_to != nullptr) {
    *ticket.return_to = &ticket;
    return;
  }
  const std::shared_ptr<detail::LoopHandle> loop = ticket.session->shared;
  const detail::OwnerThread::Hold hold(loop->owner);
  detail::fail(ticket, detail::unanswered(/*has_thrown=*/std::uncaught_exceptions() != 0));
}

MsgBuf Request::take_payload() {
  detail::own_payload(parts_);
  parts_.payload = {};
  return std::move(parts_.buffer);
}

std::optional<Duration> Request::time_left() const {
  const detail::Ticket& ticket = detail::pending_state(parts_);
  if (ticket.deadline == kNever) return std::nullopt;
  // Return before reading the clock, since a simulated clock may have been destroyed with the
  // endpoint.
  if (ticket.is_abandoned) return Duration::zero();
  return detail::until(ticket.deadline, detail::clock_of(ticket));
}

bool Request::abandoned() const {
  return parts_.ticket == nullptr || parts_.ticket->is_abandoned || time_left() == Duration::zero();
}

std::stop_token Request::stop_token() const {
  detail::Ticket& ticket = detail::deferred_state(parts_);
  if (!ticket.is_watched) {
    ticket.stop = std::stop_source();
    // The loop sets `is_abandoned` and then reads `is_watched`, which is the opposite order, so at
    // least one of the two threads requests the stop.
    ticket.is_watched = true;
    if (ticket.is_abandoned) ticket.stop.request_stop();
  }
  return ticket.stop.get_token();
}

void Request::on_abandoned(absl::AnyInvocable<void()> task) {
  const std::stop_token token = stop_token();
  detail::RequestExtras& extras = parts_.ticket->with_extras();
  extras.abandonment_watch.reset();
  extras.on_abandoned =
      task ? std::make_shared<absl::AnyInvocable<void()>>(std::move(task)) : nullptr;
  extras.abandonment_watch.emplace(
      token, [loop = parts_.ticket->session->shared, weak = std::weak_ptr(extras.on_abandoned)] {
        detail::run_soon(*loop, [weak] {
          if (const auto wanted = weak.lock()) (*wanted)();
        });
      });
}

const Metadata& Request::metadata() const {
  static const Metadata kNone;
  const detail::Ticket& ticket = detail::pending_state(parts_);
  return ticket.extras != nullptr ? ticket.extras->metadata : kNone;
}

Metadata& Request::mutable_metadata() {
  return detail::deferred_state(parts_).with_extras().metadata;
}

Metadata& Request::response_metadata() {
  return detail::deferred_state(parts_).with_extras().response_metadata;
}

const Body& Request::body() const {
  static const Body kNone;
  const detail::Ticket& ticket = detail::pending_state(parts_);
  return ticket.extras != nullptr ? ticket.extras->body : kNone;
}

Body& Request::response_body() {
  return detail::deferred_state(parts_).with_extras().response_body;
}

std::optional<Stream> Request::stream() const {
  const detail::Ticket& ticket = detail::pending_state(parts_);
  if (ticket.extras == nullptr || ticket.extras->stream == nullptr) return std::nullopt;
  return detail::Access::to_stream<Stream>(ticket.extras->stream);
}

void Request::on_answer(absl::AnyInvocable<void(const absl::Status&, Metadata&)> observer) {
  detail::RequestExtras& extras = detail::deferred_state(parts_).with_extras();
  if (observer) extras.on_answer.push_back(std::move(observer));
}

Session Request::session() const {
  const detail::Ticket& ticket = detail::pending_state(parts_);
  return detail::to_session(ticket.is_deferred()
                                ? ticket.session
                                : ticket.dispatcher->sessions().handle_of(*ticket.connection));
}

[[gnu::flatten]] void Request::respond(Bytes payload) {
  detail::respond(detail::take_state(parts_), payload, nullptr);
}

void Request::respond(MsgBuf&& payload) {
  detail::Ticket& ticket = detail::take_state(parts_);
  MsgBuf buffer = std::move(payload);
  detail::respond(ticket, buffer.bytes(), &buffer);
}

void Request::fail(const absl::Status& status) {
  detail::fail(detail::take_state(parts_), detail::with_cause(Cause::kApplication, status));
}

void Request::reject(const absl::Status& status) {
  detail::fail(detail::take_state(parts_), detail::with_cause(Cause::kRejected, status),
               Execution::kNotExecuted);
}

}  // namespace rpc
