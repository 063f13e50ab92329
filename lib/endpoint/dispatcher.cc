#include "lib/endpoint/dispatcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/stream_state.h"

namespace rpc::detail {

Dispatcher::Dispatcher(CallContext& context, SessionRegistry& sessions, Alarm& alarm)
    : context_(context),
      deferred_(context.config.max_pending_requests),
      sessions_(sessions),
      scheduler_(methods_, context, alarm) {
  running_.dispatcher = this;
}

void Dispatcher::serve(const MethodInfo& info, Handler handler, bool on_workers,
                       const ServeOptions& options) {
  const MethodId id = info.id;
  ServedMethod& method = methods_.add(id);
  if (handler && method.handler != nullptr && method.name != info.name) {
    throw UsageError(concat(describe_method(info), " collides with ",
                            describe_method({id, method.name}),
                            ", which is already served; give one of them another id"));
  }
  method.name = info.name;
  context_.method_names.set(info);
  // Two services may have chosen the same id by accident. The warning is logged only once, since
  // the replacement may be deliberate.
  if (handler && method.handler != nullptr && !std::exchange(method.was_replaced, true)) {
    log(LogLevel::kWarning,
        concat(describe_method(info),
               " was already served, and its handler is now replaced; if that is ",
               "meant, remove the old one first with serve(", id, ", {})"));
  }
  // The old handler may be the one that is running, so it is destroyed later in the pass.
  if (method.handler != nullptr && !method.on_workers) {
    context_.upcalls.defer([old = std::move(method.handler)] {});
  }
  method.handler = handler ? std::make_shared<Handler>(std::move(handler)) : nullptr;
  method.placer =
      options.place_body ? std::make_shared<const BodyPlacer>(options.place_body) : nullptr;
  method.on_workers = on_workers && method.handler != nullptr;
  method.is_limited = options.max_concurrency != 0;
  method.runs_until_quick = std::numeric_limits<std::uint8_t>::max();
  method.run_time.reset();
  method.gate.set_servers(method.is_limited ? options.max_concurrency : ServedMethod::kUnlimited);
  methods_.set_fast_path(id, 0);
  scheduler_.open_gate(method);
}

void Dispatcher::on_request(Connection& connection, const IncomingRequest& request) {
  running_.connection = &connection;
  running_.key = request.key;
  running_.deadline = request.deadline;
  running_.method = request.method;
  if (request.attachments != nullptr || rarely(!methods_.has_fast_path(request.method)) ||
      rarely(connection.closing() != Cause::kNone) ||
      context_.deadline_clock.has_passed(request.deadline)) {
    return dispatch_with_checks(request.payload, request.buffer, request.attachments);
  }
  ++requests_handled_;
  // A handler that takes a long payload, and then defers, must still be charged for it.
  const bool is_long = request.buffer != nullptr;
  if (is_long) running_.held_bytes = request.payload.size();
  run(methods_.use_fast_path(request.method), running_, request.payload, request.buffer);
  if (is_long) running_.held_bytes = 0;
}

[[gnu::noinline]] void Dispatcher::dispatch_with_checks(Bytes payload, MsgBuf* buffer,
                                                        RequestAttachments* attachments) {
  const MethodId id = running_.method;
  const Time now = context_.clock.refresh();
  const std::optional<Time> start_by = admit(
      *running_.connection, {running_.key, running_.deadline, id, payload, nullptr, attachments},
      buffer == nullptr);
  if (!start_by) {
    running_.connection = nullptr;
    return;
  }
  ++requests_handled_;
  ServedMethod& method = methods_.at(id);
  method.tally.expect_inline_answers(1);
  const PeerId peer = running_.connection->link().peer();
  const bool must_wait = !scheduler_.may_run_now(method);
  // A queued request will soon be answered, so its expected response already counts against its
  // peer's share. The payload's size is recorded here because a handler may take the payload before
  // it defers, and is then still likely to hold it.
  running_.held_bytes = payload.size() + (must_wait ? method.response_bytes : 0);
  was_answered_short_ = true;
  RequestState* const state = attachments != nullptr && !attachments->empty()
                                  ? defer_with(*attachments, payload.size())
                                  : &running_;
  if (must_wait) {
    scheduler_.submit(method, std::make_unique<QueuedRequest>(
                                  peer, Request(*state, id, payload, buffer), *start_by));
    running_.held_bytes = 0;
    return;
  }
  methods_.set_fast_path(id, 0);
  run(*method.handler, *state, payload, buffer);
  if (was_answered_short_) method.count_response(0);
  running_.held_bytes = 0;
  scheduler_.count_run(method, now);
  // This runs even if the request was deferred, or the preceding fast-path runs might never get a
  // latency sample.
  method.tally.time_inline_answers(context_.clock.now() - now);
  // The fast path expires regularly so that a run is timed, in case the handler has become slow.
  constexpr std::uint32_t kUntimedRuns = 127;
  if (method.is_quick() && has_room_for_response(method.response_bytes))
    methods_.set_fast_path(id, kUntimedRuns);
}

RequestState* Dispatcher::defer_with(RequestAttachments& attachments, std::size_t payload_bytes) {
  running_.held_bytes += attachments.metadata.bytes().size() +
                         (attachments.is_body_pooled ? attachments.body.size() : 0);
  RequestState* const state = defer(payload_bytes);
  RequestExtras& extras = state->with_extras();
  extras.metadata = std::move(attachments.metadata);
  extras.body = std::move(attachments.body);
  if (attachments.opens_stream) {
    extras.stream = std::make_shared<StreamState>(state->session->shared, /*is_caller=*/false);
    state->stream = &extras.stream->flow();
    state->stream->attach(state->connection->link(), state->key);
  }
  return state;
}

void Dispatcher::run(Handler& handler, RequestState& state, Bytes payload, MsgBuf* buffer) {
  try {
    // `Handler` builds the application's Request from these parts (librpc/detail/receiver.h).
    handler(state, running_.method, payload, buffer);
  } catch (...) {
    return on_unanswered(std::current_exception());
  }
  // Answering or deferring the request clears `connection`, so this handler did neither.
  if (rarely(running_.connection != nullptr)) on_unanswered(nullptr);
}

[[gnu::noinline]] void Dispatcher::on_unanswered(const std::exception_ptr& exception) {
  if (exception != nullptr) log_exception(exception, running_.method, context_.clock.now());
  if (running_.connection != nullptr) fail(running_, unanswered(exception != nullptr));
}

void Dispatcher::log_exception(const std::exception_ptr& exception, MethodId method, Time now) {
  std::unique_lock lock(log_mutex_);
  if (!exception_logs_[method].allow(now)) return;
  lock.unlock();
  log(LogLevel::kWarning, concat(context_.method_names.describe(method),
                                 ": the handler threw: ", describe_exception(exception)));
}

RequestState* Dispatcher::defer(std::size_t payload_bytes) {
  if (spare_states_.empty()) spare_states_.push_back(std::make_unique<RequestState>());
  RequestState* state = spare_states_.back().release();
  spare_states_.pop_back();
  was_answered_short_ = false;
  methods_.at(running_.method).tally.expect_inline_answers(-1);
  state->deferred_at = context_.clock.now();
  state->is_abandoned.store(false, std::memory_order_relaxed);
  state->dispatcher = this;
  state->connection = std::exchange(running_.connection, nullptr);
  state->key = running_.key;
  state->deadline = running_.deadline;
  state->session = sessions_.handle_of(*state->connection);
  state->method = running_.method;
  state->return_to = nullptr;
  state->stream = nullptr;
  state->peer = state->connection->link().peer();
  state->held_bytes = std::max(running_.held_bytes, payload_bytes);
  state->passed_gate_at = kNever;
  deferred_.acquire(state->peer);
  context_.memory.acquire(state->peer, state->held_bytes);
  update_pressure();
  state->connection->callee().defer(state->key, *state);
  return state;
}

[[gnu::noinline]] Callee* Dispatcher::release_deferred(RequestState& state) {
  deferred_.release(state.peer);
  context_.memory.release(state.peer, state.held_bytes);
  update_pressure();
  if (state.passed_gate_at != kNever) scheduler_.leave_gate(state);
  state.session->shared->wake_simulator();
  state.session.reset();
  if (state.is_watched.load(std::memory_order_relaxed)) {
    state.is_watched = false;
    state.stop = std::stop_source(std::nostopstate);
  }
  spare_states_.emplace_back(&state);
  if (state.is_abandoned.load(std::memory_order_relaxed)) return nullptr;
  state.connection->callee().resume(state.key);
  return &state.connection->callee();
}

// While some request may have to be refused, all of them are checked.
void Dispatcher::update_pressure() {
  methods_.suspend_fast_paths(
      refuses_clients_ || (deferred_.used() != 0 &&
                           (!deferred_.has_room_for_all() || !context_.memory.has_room_for_all())));
}

void Dispatcher::refuse_clients() {
  refuses_clients_ = true;
  update_pressure();
}

}  // namespace rpc::detail
