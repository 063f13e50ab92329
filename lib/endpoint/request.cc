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

RequestState& pending_state(const RequestParts& parts) {
  if (parts.state == nullptr) throw_answered();
  return *parts.state;
}

RequestState& take_state(RequestParts& parts) {
  RequestState& state = pending_state(parts);
  parts.state = nullptr;
  return state;
}

/// Returns the endpoint's buffer pool, or null if the request is answered or this is not the
/// endpoint's thread.
BufferPool* usable_pool(const RequestState* state) {
  if (state == nullptr || (state->is_deferred() && !state->session->shared->owner.is_current())) {
    return nullptr;
  }
  return &state->dispatcher->context().pool;
}

Time clock_of(const RequestState& state) {
  return state.is_deferred() ? state.session->shared->clock.now()
                             : state.dispatcher->context().clock.refresh();
}

void own_payload(RequestParts& parts) {
  if (parts.payload.empty() || !parts.buffer.empty()) return;
  parts.buffer = copy_anywhere(usable_pool(parts.state), parts.payload);
  parts.payload = parts.buffer.bytes();
}

/// Defers the request, which must not have been answered, unless it is deferred already. The
/// payload is not copied.
RequestState& defer(RequestParts& parts) {
  if (!parts.state->is_deferred()) {
    parts.state = parts.state->dispatcher->defer(parts.payload.size());
  }
  return *parts.state;
}

RequestState& deferred_state(RequestParts& parts) {
  if (parts.state == nullptr) throw_answered();
  return defer(parts);
}

RequestParts take_over(RequestParts& parts) {
  own_payload(parts);
  if (parts.state != nullptr) defer(parts).return_to = nullptr;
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
  if (parts_.state != nullptr) drop();
  parts_ = std::move(taken);
  return *this;
}

void Request::drop() noexcept {
  detail::RequestState& state = *std::exchange(parts_.state, nullptr);
  // While the handler is running, the code that invoked it fails the request, since only that code
  // can tell whether the handler threw.
  if (!state.is_deferred()) return;
  if (state.return_to != nullptr) {
    *state.return_to = &state;
    return;
  }
  const std::shared_ptr<detail::LoopHandle> loop = state.session->shared;
  const detail::OwnerThread::Hold hold(loop->owner);
  detail::fail(state, detail::unanswered(/*has_thrown=*/std::uncaught_exceptions() != 0));
}

MsgBuf Request::take_payload() {
  detail::own_payload(parts_);
  parts_.payload = {};
  return std::move(parts_.buffer);
}

std::optional<Duration> Request::time_left() const {
  const detail::RequestState& state = detail::pending_state(parts_);
  if (state.deadline == kNever) return std::nullopt;
  // Return before reading the clock, since a simulated clock may have been destroyed with the
  // endpoint.
  if (state.is_abandoned) return Duration::zero();
  return detail::until(state.deadline, detail::clock_of(state));
}

bool Request::abandoned() const {
  return parts_.state == nullptr || parts_.state->is_abandoned || time_left() == Duration::zero();
}

std::stop_token Request::stop_token() const {
  detail::RequestState& state = detail::deferred_state(parts_);
  if (!state.is_watched) {
    state.stop = std::stop_source();
    // The loop sets `is_abandoned` and then reads `is_watched`, which is the opposite order, so at
    // least one of the two threads requests the stop.
    state.is_watched = true;
    if (state.is_abandoned) state.stop.request_stop();
  }
  return state.stop.get_token();
}

void Request::on_abandoned(absl::AnyInvocable<void()> task) {
  const std::stop_token token = stop_token();
  detail::RequestExtras& extras = parts_.state->with_extras();
  extras.abandonment_watch.reset();
  extras.on_abandoned =
      task ? std::make_shared<absl::AnyInvocable<void()>>(std::move(task)) : nullptr;
  extras.abandonment_watch.emplace(
      token, [loop = parts_.state->session->shared, weak = std::weak_ptr(extras.on_abandoned)] {
        detail::run_soon(*loop, [weak] {
          if (const auto wanted = weak.lock()) (*wanted)();
        });
      });
}

const Metadata& Request::metadata() const {
  static const Metadata kNone;
  const detail::RequestState& state = detail::pending_state(parts_);
  return state.extras != nullptr ? state.extras->metadata : kNone;
}

Metadata& Request::mutable_metadata() {
  return detail::deferred_state(parts_).with_extras().metadata;
}

Metadata& Request::response_metadata() {
  return detail::deferred_state(parts_).with_extras().response_metadata;
}

const Body& Request::body() const {
  static const Body kNone;
  const detail::RequestState& state = detail::pending_state(parts_);
  return state.extras != nullptr ? state.extras->body : kNone;
}

Body& Request::response_body() {
  return detail::deferred_state(parts_).with_extras().response_body;
}

std::optional<Stream> Request::stream() const {
  const detail::RequestState& state = detail::pending_state(parts_);
  if (state.extras == nullptr || state.extras->stream == nullptr) return std::nullopt;
  return detail::Access::to_stream<Stream>(state.extras->stream);
}

void Request::on_answer(absl::AnyInvocable<void(const absl::Status&, Metadata&)> observer) {
  detail::RequestExtras& extras = detail::deferred_state(parts_).with_extras();
  if (observer) extras.on_answer.push_back(std::move(observer));
}

Session Request::session() const {
  const detail::RequestState& state = detail::pending_state(parts_);
  return detail::to_session(state.is_deferred()
                                ? state.session
                                : state.dispatcher->sessions().handle_of(*state.connection));
}

[[gnu::flatten]] void Request::respond(Bytes payload) {
  detail::respond(detail::take_state(parts_), payload, nullptr);
}

void Request::respond(MsgBuf&& payload) {
  detail::RequestState& state = detail::take_state(parts_);
  MsgBuf buffer = std::move(payload);
  detail::respond(state, buffer.bytes(), &buffer);
}

void Request::fail(const absl::Status& status) {
  detail::fail(detail::take_state(parts_), detail::with_cause(Cause::kApplication, status));
}

void Request::reject(const absl::Status& status) {
  detail::fail(detail::take_state(parts_), detail::with_cause(Cause::kRejected, status),
               Execution::kNotExecuted);
}

}  // namespace rpc
