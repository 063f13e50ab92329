#include "librpc/session.h"

#include <future>
#include <memory>
#include <optional>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"

namespace rpc {
namespace detail {
namespace {

using SharedHandle = std::shared_ptr<SessionHandle>;

absl::Status no_session() {
  return make_status(Cause::kSessionClosed, "this Session is not a handle to any session");
}

bool is_local(const SharedHandle& handle) {
  return usually(handle != nullptr) && usually(handle->link->owner.is_current());
}

bool takes_call(const Connection* connection, std::size_t size) {
  return usually(connection != nullptr) && usually(connection->status().ok()) &&
         usually(size <= connection->terms().max_message_bytes) &&
         usually(connection->context().counters.pending_calls <
                 connection->context().config.max_pending_calls);
}

/// For a call that the session does not take, or that the pool has no room for.
absl::Status why_refused(const SessionHandle& handle, std::size_t size) {
  Context& context = handle.link->loop.context();
  ++context.counters.calls_refused;
  if (absl::Status status = handle.status(); !status.ok()) return status;
  const std::size_t limit = handle.connection->terms().max_message_bytes;
  if (size > limit) return too_large("request", size, limit);
  if (takes_call(handle.connection, size)) return pool_exhausted(size, context.pool.limit_bytes());
  return make_status(Cause::kOverloaded,
                     concat("this endpoint has reached its max_pending_calls of ",
                            context.config.max_pending_calls));
}

[[gnu::noinline]] absl::StatusOr<CallId> refuse_call(const SessionHandle& handle,
                                                     std::size_t size) {
  return why_refused(handle, size);
}

Time deadline_of(const CallOptions& options, const LoopLink& link) {
  return options.timeout ? after(link.clock.now(), *options.timeout) : kNever;
}

// One in 64, spread by a hash so that the choice does not follow a batch's pattern.
bool is_sampled(std::uint64_t call_number) { return call_number * 0x9e3779b97f4a7c15U >> 58 == 0; }

[[gnu::noinline]] void add_extras(Call& call, const SessionHandle& handle, Time deadline,
                                  std::span<std::byte> response_buffer, bool is_timed) {
  call.is_plain = false;
  call.response_buffer = response_buffer;
  if (is_timed) call.started_at = handle.link->clock.now();
  if (deadline != kNever) handle.connection->context().deadlines.schedule(call, deadline);
}

void notice_call(const SessionHandle& handle) {
  if (handle.link->clock.simulated() != nullptr) [[unlikely]] {
    handle.link->loop.notice_work();
  }
}

/// `request` is a Payload, or else a function that fills one.
template <typename Request>
Call& start_call(const SessionHandle& handle, MethodId method, Request request, Time deadline,
                 const std::span<std::byte>& response_buffer, Callback&& on_done) {
  Connection& connection = *handle.connection;
  Context& context = connection.context();
  Call& call = context.calls.take();
  const bool is_timed = is_sampled(context.counters.calls_started++);
  // The old callback is empty, so there is nothing to destroy.
  std::construct_at(&call.on_done, std::move(on_done));
  if constexpr (std::same_as<Request, Payload>) {
    call.request = std::move(request);
  } else {
    request(call.request);
  }
  call.method = method;
  if (is_timed || deadline != kNever || !response_buffer.empty()) [[unlikely]] {
    add_extras(call, handle, deadline, response_buffer, is_timed);
  }
  connection.caller().start(call);
  notice_call(handle);
  return call;
}

/// Whether a call is small and plain, and finds all that it needs at hand.
bool starts_at_once(Connection* connection, Bytes payload, const CallOptions& options) {
  return usually(!Payload::needs_block(payload.size())) && usually(!options.timeout) &&
         usually(options.response_buffer.empty()) && takes_call(connection, payload.size()) &&
         connection->caller().takes_small(payload.size()) &&
         usually(connection->context().calls.has_spare()) &&
         usually(!is_sampled(connection->context().counters.calls_started));
}

CallId start_small_call(const SessionHandle& handle, MethodId method, Bytes payload,
                        Callback&& on_done) {
  Connection& connection = *handle.connection;
  Context& context = connection.context();
  Call& call = context.calls.take();
  ++context.counters.calls_started;
  connection.caller().start_small(call, method, payload);
  std::construct_at(&call.on_done, std::move(on_done));
  notice_call(handle);
  return {call.handle};
}

ResponseParts refusal_response(absl::Status status) {
  return {.payload = {}, .status = std::move(status), .execution = Execution::kNotExecuted};
}

/// `take_payload` runs only if the call is accepted.
absl::StatusOr<CallId> post_call(const SharedHandle& handle, MethodId method, std::size_t size,
                                 absl::FunctionRef<MsgBuf()> take_payload,
                                 const CallOptions& options, Callback&& on_done) {
  if (handle == nullptr) return no_session();
  if (handle->state() >= SessionState::kClosing) return handle->status();
  LoopLink& link = *handle->link;
  if (size > link.max_message_bytes) return too_large("request", size, link.max_message_bytes);
  const std::uint64_t alias = CallPool::alias_of(++link.calls_from_other_threads);
  absl::Status status = link.mailbox.offer([&]() -> Mailbox::Task {
    return [handle, method, alias, request = Payload(take_payload()),
            deadline = deadline_of(options, link), buffer = options.response_buffer,
            on_done = std::move(on_done)]() mutable {
      if (takes_call(handle->connection, request.size())) {
        Call& call =
            start_call(*handle, method, std::move(request), deadline, buffer, std::move(on_done));
        return handle->connection->context().calls.set_alias(call, alias);
      }
      ResponseParts response = refusal_response(why_refused(*handle, request.size()));
      request.reset();
      run_callback(on_done, response);
    };
  });
  if (!status.ok()) return status;
  return CallId{alias};
}

[[gnu::noinline]] absl::StatusOr<CallId> post_copy(const SharedHandle& handle, MethodId method,
                                                   Bytes payload, const CallOptions& options,
                                                   Callback&& on_done) {
  // Copied here and not under the mailbox's lock, unless it will be refused for its size.
  const bool may_fit = handle != nullptr && payload.size() <= handle->link->max_message_bytes;
  MsgBuf copy = may_fit ? copy_anywhere(nullptr, payload) : MsgBuf();
  return post_call(
      handle, method, payload.size(), [&] { return std::move(copy); }, options, std::move(on_done));
}

[[gnu::flatten, gnu::noinline]] absl::StatusOr<CallId> call_in_general(const SharedHandle& shared,
                                                                       MethodId method,
                                                                       Bytes payload,
                                                                       const CallOptions& options,
                                                                       Callback&& on_done) {
  if (!is_local(shared)) [[unlikely]] {
    return post_copy(shared, method, payload, options, std::move(on_done));
  }
  const SessionHandle& handle = *shared;
  if (!takes_call(handle.connection, payload.size())) [[unlikely]] {
    return refuse_call(handle, payload.size());
  }
  Block* block = nullptr;
  if (Payload::needs_block(payload.size())) {
    block = handle.connection->context().pool.allocate_for_request(payload.size());
    if (block == nullptr) [[unlikely]] {
      return refuse_call(handle, payload.size());
    }
  }
  const auto copy = [&](Payload& request) { request.copy_from(payload, block); };
  return CallId{start_call(handle, method, copy, deadline_of(options, *handle.link),
                           options.response_buffer, std::move(on_done))
                    .handle};
}

/// `call(Callback&&)` starts the call.
template <typename StartCall>
Response wait_for_call(const SharedHandle& handle, StartCall call) {
  const auto refused = [](const absl::Status& status) {
    ResponseParts parts = refusal_response(status);
    return Response(parts);
  };
  if (!is_local(handle)) {
    std::promise<Response> promise;
    std::future<Response> future = promise.get_future();
    const absl::StatusOr<CallId> id =
        call([promise = std::move(promise)](Response response) mutable {
          promise.set_value(std::move(response));
        });
    return id.ok() ? future.get() : refused(id.status());
  }
  EventLoop& loop = handle->link->loop;
  loop.check_may_poll();
  std::optional<Response> result;
  const absl::StatusOr<CallId> id =
      call([&result](Response response) { result.emplace(std::move(response)); });
  if (!id.ok()) return refused(id.status());
  try {
    loop.run([&] { return result.has_value(); }, Duration::max(), EventLoop::Interrupts::kNone);
  } catch (...) {
    // A simulated wait runs other endpoints, which may throw. The call must not outlive `result`.
    to_session(handle).cancel(*id);
    while (!result) loop.poll();
    throw;
  }
  return *std::move(result);
}

/// Runs `action(Connection&)` on the endpoint's thread, unless the session has ended by then.
template <typename Action>
void with_connection(const SharedHandle& handle, bool must_queue, Action action) {
  if (handle == nullptr || handle->state() >= SessionState::kClosed) return;
  auto task = [handle, action] {
    if (handle->connection == nullptr) return;
    action(*handle->connection);
    handle->link->loop.notice_work();
  };
  is_local(handle) && !must_queue ? task() : handle->link->mailbox.post(std::move(task));
}

}  // namespace
}  // namespace detail

[[gnu::flatten]] absl::StatusOr<CallId> Session::call(MethodId method, Bytes payload,
                                                      const CallOptions& options,
                                                      Callback&& on_done) const {
  if (!detail::is_local(handle_) ||
      !detail::starts_at_once(handle_->connection, payload, options)) {
    return detail::call_in_general(handle_, method, payload, options, std::move(on_done));
  }
  return detail::start_small_call(*handle_, method, payload, std::move(on_done));
}

absl::StatusOr<CallId> Session::call(MethodId method, MsgBuf&& payload, const CallOptions& options,
                                     Callback&& on_done) const {
  if (!detail::is_local(handle_)) {
    return detail::post_call(
        handle_, method, payload.size(), [&] { return std::move(payload); }, options,
        std::move(on_done));
  }
  if (!detail::takes_call(handle_->connection, payload.size())) {
    return detail::refuse_call(*handle_, payload.size());
  }
  return CallId{detail::start_call(*handle_, method, detail::Payload(std::move(payload)),
                                   detail::deadline_of(options, *handle_->link),
                                   options.response_buffer, std::move(on_done))
                    .handle};
}

Response Session::call_and_wait(MethodId method, Bytes payload, const CallOptions& options) const {
  return detail::wait_for_call(handle_, [&](Callback&& on_done) {
    return call(method, payload, options, std::move(on_done));
  });
}

Response Session::call_and_wait(MethodId method, MsgBuf&& payload,
                                const CallOptions& options) const {
  return detail::wait_for_call(handle_, [&](Callback&& on_done) {
    return call(method, std::move(payload), options, std::move(on_done));
  });
}

void Session::cancel(CallId call) const {
  // A call from another thread may still be in the mailbox, and the cancel must not overtake it.
  const bool must_queue = detail::CallPool::is_alias(call);
  detail::with_connection(handle_, must_queue, [call](detail::Connection& connection) {
    detail::Call* record = connection.context().calls.find(call);
    if (record == nullptr || record->channel != &connection) return;
    connection.caller().abandon(*record,
                                detail::make_status(Cause::kCancelled, "the call was cancelled"));
  });
}

void Session::close() const {
  detail::with_connection(handle_, false, [](detail::Connection& connection) {
    connection.close(Cause::kSessionClosed);
  });
}

SessionState Session::state() const {
  return handle_ != nullptr ? handle_->state() : SessionState::kClosed;
}

absl::Status Session::status() const {
  return handle_ != nullptr ? handle_->status() : detail::no_session();
}

std::string Session::peer() const { return handle_ != nullptr ? handle_->peer : std::string(); }

absl::Status Session::configure(const SessionOptions& options) const {
  if (state() >= SessionState::kClosed) return status();
  if (!detail::is_local(handle_))
    throw UsageError("Session::configure needs the endpoint's thread");
  detail::EventLoop& loop = handle_->link->loop;
  const auto algorithm = loop.setup().check(options);
  if (!algorithm.ok()) return algorithm.status();
  handle_->connection->set_congestion_control(**algorithm, options.rate_limit_gbps);
  loop.notice_work();
  return absl::OkStatus();
}

SessionStats Session::stats() const {
  if (state() >= SessionState::kClosed) {
    return handle_ != nullptr && handle_->last_stats != nullptr ? *handle_->last_stats
                                                                : SessionStats();
  }
  if (!detail::is_local(handle_)) throw UsageError("Session::stats needs the endpoint's thread");
  return handle_->connection->stats(handle_->link->clock.now());
}

}  // namespace rpc
