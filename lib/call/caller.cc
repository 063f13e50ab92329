#include "lib/call/caller.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/base/status.h"
#include "lib/call/error_body.h"
#include "lib/call/metadata_frame.h"
#include "lib/memory/access.h"

namespace rpc::detail {

namespace {

Duration timeout_of(const CallOptions& options) {
  return options.timeout.value_or(Duration::max());
}

void write_request(Link& link, Call& call, wire::RequestHeader header, Bytes payload) {
  call.position = write_frame(link, wire::FrameType::kRequest, call.key, payload, header);
}

CallId key_id(const Call& call) { return {static_cast<std::uint64_t>(call.key)}; }

[[gnu::noinline]] void make_room_to_retain(Call& call, std::size_t size,
                                           const std::shared_ptr<FailureHandler>& on_failure) {
  const std::size_t capacity = std::bit_ceil(size) + 1;
  call.retained = {std::make_unique_for_overwrite<std::byte[]>(capacity), capacity, on_failure};
}

std::unique_ptr<CallAttachments> attachments_of(const CallOptions& options,
                                                const std::shared_ptr<StreamFlow>& stream) {
  const auto has = [](const auto* part) { return part != nullptr && !part->empty(); };
  if (!has(options.metadata) && !has(options.body) && !has(options.response_body) &&
      stream == nullptr) {
    return nullptr;
  }
  return std::make_unique<CallAttachments>(CallAttachments::of(options, stream));
}

OutboundParts parts_of(const Call& call) {
  if (call.attachments == nullptr) return {};
  const CallAttachments& attachments = *call.attachments;
  return {attachments.metadata.bytes(), attachments.body.empty() ? nullptr : &attachments.body,
          attachments.stream != nullptr};
}

}  // namespace

void Caller::open(const wire::CallLimits& limits) {
  max_slots_ = limits.slots();
  max_message_bytes_ = limits.max_message_bytes;
  short_message_bytes_ =
      std::min(wire::short_message_bytes(link_.max_payload_bytes()), max_message_bytes_);
  // This enables the fast path, which needs `short_message_bytes_`.
  set_checking_callee(is_checking_callee_);
  // A key is also the call's id. A random first generation keeps ids from matching those of another
  // session, and still leaves three quarters of the range.
  floor_ = link_.token() >> (wire::kSlotBits + 2);
  waiting_.for_each([&](Call& call) {
    const OutboundParts parts = parts_of(call);
    absl::Status error = check_size("request",
                                    {call.request.size(), parts.metadata.size(),
                                     parts.body != nullptr ? parts.body->size() : 0},
                                    max_message_bytes_);
    if (!error.ok()) abandon(call, std::move(error));
  });
  while (!waiting_.empty() && slots_.size() < max_slots_) {
    slots_.resize(slots_.size() + 1);
    send_held(take_waiting(wire::make_key(slots_.size() - 1, floor_ + 1)));
  }
}

// Whether a call can take the fast path, which needs only a free slot and one frame.
bool Caller::may_take_fast_path(Bytes payload, Duration timeout) const {
  return usually(free_ != nullptr) && usually(payload.size() < slow_path_from_bytes_) &&
         usually(timeout > Duration::zero()) &&
         (usually(context_.throttled_peers == 0) || link_.peer_attachment() == nullptr);
}

StartedCall Caller::start(MethodId method, Bytes payload, Duration timeout) {
  if (rarely(context_.calls.is_check_due()) || !may_take_fast_path(payload, timeout)) return {};
  // The id is worked out first, which saves reading the key back after all the stores.
  const CallId id{static_cast<std::uint64_t>(wire::next_key(free_->key))};
  return {&start_short(method, payload, timeout).on_done, id};
}

StartedCall Caller::start_retained(MethodId method, bool is_idempotent, Bytes payload,
                                   Duration timeout,
                                   const std::shared_ptr<FailureHandler>& on_failure) {
  if (!may_take_fast_path(payload, timeout)) return {};
  // The channel's general path checks a quiet callee first.
  if (rarely(is_idle()) && !is_idempotent && context_.deadline_clock.has_passed(quiet_at()))
    return {};
  // The fast path always takes the first free slot, so the record is known in advance.
  Call& call = *free_;
  // The comparison includes equality so that an empty request also gives a new record `on_failure`.
  if (rarely(call.retained.capacity <= payload.size()))
    make_room_to_retain(call, payload.size(), on_failure);
  if (usually(!context_.calls.is_check_due())) {
    start_short(method, payload, timeout);
  } else if (start_with_checks(method, payload, nullptr, {.timeout = timeout}).on_done == nullptr) {
    return {};
  }
  copy_short(payload, call.retained.bytes.get());
  call.retention = is_idempotent ? Call::Retention::kIdempotent : Call::Retention::kNotIdempotent;
  call.retained_bytes = static_cast<std::uint16_t>(payload.size());
  return {&call.on_done, key_id(call)};
}

[[gnu::noinline]] StartedCall Caller::start_with_checks(MethodId method, Bytes payload,
                                                        MsgBuf* buffer, const CallOptions& options,
                                                        const std::shared_ptr<StreamFlow>& stream) {
  if (context_.calls.is_full() || !request_sizes(payload, options).fit(max_message_bytes_))
    return {};
  const bool is_sampled = context_.calls.check();
  if (timeout_of(options) <= Duration::zero()) return start_failed(method, deadline_exceeded());
  if (refuses(timeout_of(options))) {
    ++context_.counters.calls_shed;
    return start_failed(method, shed_by_caller());
  }
  if (free_ == nullptr && (parked_ == nullptr || may_overtake_returned(payload.size())))
    open_slot();
  std::unique_ptr<CallAttachments> attachments = attachments_of(options, stream);
  Call* const call =
      has_free_slot() && payload.size() <= short_message_bytes_ && attachments == nullptr
          ? &start_short(method, payload, timeout_of(options))
          : start_held(method, payload, buffer, options, std::move(attachments));
  if (call == nullptr) return {};
  if (is_sampled) call->started_at = context_.clock.refresh();
  call->timeout = options.timeout.value_or(Duration::zero());
  call->response_buffer = options.response_buffer;
  if (const Throttle* const throttle = PeerThrottles::find(link_))
    call->ticket = throttle->ticket(timeout_of(options));
  call->state = Call::State::kAwaitedWithExtras;
  return {&call->on_done, call->is_waiting() ? call->alias : key_id(*call)};
}

// Takes a free slot, of which there must be one, and writes the request into the link's next
// packet. The loop's next `Engine::flush` sends it.
Call& Caller::start_short(MethodId method, Bytes payload, Duration timeout) {
  // These are read first. After a store they would be read again, since it may alias them.
  CallContext& context = context_;
  Link& link = link_;
  Call& call = acquire_slot();
  const wire::RequestHeader header(method, fill_record(context, call, method, timeout));
  write_request(link, call, header, payload);
  return call;
}

// Starts a call whose request must be buffered, since it is long, has attachments or has no slot.
Call* Caller::start_held(MethodId method, Bytes payload, MsgBuf* buffer, const CallOptions& options,
                         std::unique_ptr<CallAttachments> attachments) {
  std::optional<MsgBuf> request = hold_payload(payload, buffer, [&](std::size_t size) {
    return context_.pool.allocate(size, Purpose::kRequest);
  });
  if (!request) return nullptr;
  // A waiting record gets its timer at once and may be freed at any time, so the DeadlineClock must
  // not keep a pointer to its deadline.
  context_.deadline_clock.stop_sharing();
  const bool waits = !has_free_slot();
  if (waits && spare_ == nullptr) spare_ = std::make_unique<Call>(*this);
  Call& call = waits ? *spare_.release() : acquire_slot();
  fill_record(context_, call, method, timeout_of(options));
  call.request = *std::move(request);
  call.attachments = std::move(attachments);
  if (!waits) {
    send_held(call);
    return &call;
  }
  waiting_.push_back(call);
  context_.directory.set_alias(call, context_.directory.new_alias());
  context_.deadlines.schedule(call, call.deadline);
  if (max_slots_ != 0 && !is_checking_callee_) ++context_.counters.slot_waits;
  return &call;
}

// Starts a call that fails at once, and so needs no record.
StartedCall Caller::start_failed(MethodId method, const absl::Status& reason) {
  const absl::Status status = overload_error(reason, method);
  context_.calls.count_start();
  context_.calls.count_end();
  count_failure(method, status);
  auto on_done = std::make_unique<Callback>();
  const StartedCall call{on_done.get(), context_.directory.new_alias()};
  context_.upcalls.defer([on_done = std::move(on_done), status] {
    fail_callback(*on_done, status, Execution::kNotExecuted);
  });
  return call;
}

// Marks the call awaited and sets its deadline. Returns the timeout, in the range that a request
// can carry.
Duration Caller::fill_record(CallContext& context, Call& call, MethodId method, Duration timeout) {
  RPC_ASSERT(call.state == Call::State::kFree && !call.on_done);
  context.calls.count_start();
  ++calls_;
  call.await(method);
  if (rarely(timeout >= wire::RequestHeader::kNoTimeout)) {
    call.deadline = kNever;
    return wire::RequestHeader::kNoTimeout;
  }
  wake_by(context.deadline_clock.set(call.deadline, timeout));
  return timeout;
}

void Caller::rename(CallId id, CallId alias) {
  Call* const call = find(id);
  if (call == nullptr) return;
  call->state = Call::State::kAwaitedWithExtras;
  context_.directory.set_alias(*call, alias);
}

// Passes a request that was buffered in `Call::request` to the link, now that it has a slot.
[[gnu::flatten, gnu::noinline]] void Caller::send_held(Call& call) {
  const auto header =
      wire::RequestHeader::with_deadline(call.method, call.deadline, context_.clock.now());
  const OutboundParts parts = parts_of(call);
  if (parts.opens_stream) call.stream()->attach(link_, call.key);
  const MetadataFrame frame{call.request.bytes(), parts.metadata, parts.opens_stream};
  const bool is_bare = parts.metadata.empty() && !parts.opens_stream;
  if (parts.body != nullptr ||
      (is_bare ? frame.payload.size() > short_message_bytes_ : !frame.fits(link_))) {
    call.position = link_.bytes_sent();
    call.long_request = context_.outbound_messages.make(
        transfers_.outbound(link_, context_), wire::FrameType::kRequestFragment, call.key,
        Access::share(call.request), parts, call.method, call.deadline);
    return;
  }
  if (is_bare) {
    write_request(link_, call, header, frame.payload);
  } else {
    call.position = frame.write(link_, wire::FrameType::kRequestWithMetadata, call.key, header);
  }
  call.request = {};
}

void Caller::add_slot() {
  if (slots_.size() == max_slots_) return;
  const std::uint32_t slot = slots_.size();
  slots_.resize(slot + 1);
  slots_[slot] = std::make_unique<Call>(*this);
  free_ = slots_[slot].get();
  free_->key = wire::make_key(slot, floor_);
}

Call& Caller::acquire_slot() {
  Call& call = take_free();
  call.key = wire::next_key(call.key);
  return call;
}

// Leaves the callback in the record, so that it can still be run afterwards.
void Caller::release_slot(Call& call) {
  context_.calls.count_end();
  --calls_;
  call.state = Call::State::kFree;
  if (rarely(!waiting_.empty())) return hand_off_slot(call);
  add_free(call);
}

// Releases the slot of a call that the application saw fail. Until now it counted as in flight for
// its throttle, since it may still have been in a queue.
[[gnu::noinline]] void Caller::release_failed(Call& call) {
  call.ticket.reset();
  release_slot(call);
}

void Caller::on_response(wire::CallKey key, Bytes payload) {
  // A duplicate response finds that its slot is free, or has a newer key.
  Call* const call = record_of(key);
  if (rarely(call == nullptr)) return;
  if (rarely(call->state != Call::State::kAwaited)) {
    if (call->state == Call::State::kFree) return;
    if (!call->response_buffer.empty()) return complete_with_copy(*call, payload, {});
  }
  complete(*call, payload, nullptr);
}

[[gnu::noinline]] bool Caller::on_response_with_metadata(wire::CallKey key, Bytes body) {
  const auto frame = MetadataFrame::parse(body, max_message_bytes_);
  Call* const call = frame ? find(key) : nullptr;
  if (call != nullptr)
    complete_with_copy(*call, frame->payload, Metadata::from_bytes(frame->metadata));
  return frame.has_value();
}

[[gnu::noinline]] void Caller::complete_with_copy(Call& call, Bytes payload, Metadata metadata) {
  ResponseParts parts{.payload = payload, .metadata = std::move(metadata)};
  if (payload.size() > call.response_buffer.size()) {
    parts.buffer = copy_anywhere(&context_.pool, payload);
    parts.payload = parts.buffer.bytes();
  }
  complete_with_parts(call, std::move(parts));
}

void Caller::complete_with_parts(Call& call, ResponseParts parts) {
  fit_response(parts, call.response_buffer,
               call.attachments != nullptr ? call.attachments->response_body.size() : 0);
  if (parts.status.ok()) return complete(call, {}, &parts);
  parts.status =
      with_call_message(parts.status, peer_name(), context_.method_names.find(call.method));
  complete_with_failure(call, std::move(parts));
}

// Fails a call that the callee has answered, so its slot can be released.
void Caller::complete_with_failure(Call& call, ResponseParts outcome) {
  absl::AnyInvocable<void()> notify =
      call.is_awaited() ? take_failure(call, std::move(outcome)) : nullptr;
  release_failed(call);
  if (notify) context_.upcalls.run(notify);
}

bool Caller::on_error(wire::CallKey key, Bytes body, Time arrived_at) {
  const std::optional<ErrorBody> error = ErrorBody::parse(body);
  if (!error) return false;
  Call* const call = find(key);
  if (call == nullptr) return true;
  if (error->header.cause == Cause::kOverloaded) note_overload(*call);
  ResponseParts parts{
      .payload = {}, .execution = error->header.execution, .metadata = error->metadata()};
  if (call->deadline <= arrived_at) {
    // The callee's deadline expires with the caller's. Report the same error whether its answer or
    // the local timer comes first.
    parts.status = overload_error(deadline_exceeded(), call->method);
  } else if (error->header.cause == Cause::kApplication ||
             error->header.cause == Cause::kRejected) {
    parts.status = error->to_status(error->message);
  } else {
    parts.status = error->to_status(
        call_message(peer_name(), context_.method_names.find(call->method), error->message));
  }
  complete_with_failure(*call, std::move(parts));
  return true;
}

bool Caller::on_fragment(wire::CallKey key, const Fragment& fragment) {
  Call* const call = find(key);
  if (call == nullptr || !call->is_awaited()) return true;
  const wire::MessageShape shape = fragment.shape();
  if (rarely(call->long_response == nullptr)) expect_fragments(*call, shape);
  if (call->long_response->shape() != shape) return false;
  const InboundMessage::Progress progress = call->long_response->add(fragment);
  return usually(progress == InboundMessage::Progress::kIncomplete) || on_progress(key, progress);
}

bool Caller::begin_pooled_response(wire::CallKey key) {
  Call* const call = find(key);
  if (call == nullptr || !call->is_awaited() || call->has_response_begun ||
      !call->response_buffer.empty()) {
    return false;
  }
  begin_response(*call);
  return true;
}

// The callee has the whole request, so free it: the response may need that memory.
void Caller::begin_response(Call& call) {
  call.long_request.reset();
  call.request = {};
  if (call.attachments != nullptr) call.attachments->body = {};
  call.has_response_begun = true;
  call.state = Call::State::kAwaitedWithExtras;
}

[[gnu::noinline]] void Caller::expect_fragments(Call& call, wire::MessageShape shape) {
  begin_response(call);
  InboundMessage::BulkTarget target;
  if (!shape.has(wire::kHasBody)) {
    target.destination = Destination(call.response_buffer);
  } else if (call.attachments != nullptr) {
    target.destination = call.attachments->response_body;
  }
  call.long_response =
      context_.inbound_messages.make(transfers_.inbound(link_, context_), call.key, true, shape,
                                     std::move(target), max_message_bytes_);
}

[[gnu::noinline]] bool Caller::on_progress(wire::CallKey key, InboundMessage::Progress progress) {
  if (progress == InboundMessage::Progress::kIncomplete) return true;
  Call& call = *find(key);
  if (progress == InboundMessage::Progress::kMalformed) {
    abandon(call, make_status(Cause::kOther, absl::StatusCode::kDataLoss,
                              call_message(peer_name(), context_.method_names.find(call.method),
                                           "its response is malformed")));
    return false;
  }
  AssembledMessage response = call.long_response->take();
  on_long_response(key, {.payload = response.payload,
                         .buffer = std::move(response.buffer),
                         .metadata = std::move(response.metadata),
                         .body = std::move(response.body)});
  return true;
}

void Caller::on_long_response(wire::CallKey key, ResponseParts parts) {
  Call* const call = find(key);
  if (call == nullptr || !call->is_awaited()) return;
  write_frame(link_, wire::FrameType::kRelease, key);
  complete_with_parts(*call, std::move(parts));
}

// Completes a successful call with `parts`, or if that is null, with `payload` in its packet.
void Caller::complete(Call& call, Bytes payload, ResponseParts* parts) {
  if (rarely(call.state == Call::State::kAbandoned)) return release_failed(call);
  if (rarely(call.state == Call::State::kAwaitedWithExtras)) clear_extras(call, true);
  CallContext& context = context_;
  context.call_tally.count_success(call.method);
  // The callback may start a call in this same record. That is safe, because a Callback moves
  // itself out of the record before it runs.
  release_slot(call);
  if (usually(static_cast<bool>(call.on_done))) {
    context.upcalls.run([&] { call.on_done(payload, &context.pool, parts); });
  }
}

[[gnu::noinline]] void Caller::clear_extras(Call& call, bool has_succeeded) {
  call.Timer<DeadlineTag>::cancel();
  call.request = {};
  if (StreamFlow* const stream = call.stream()) stream->detach();
  call.attachments.reset();
  call.timeout = {};
  call.was_delayed = false;
  call.long_request.reset();
  call.long_response.reset();
  call.has_response_begun = false;
  call.response_buffer = {};
  if (has_succeeded) call.ticket.reset();
  const Time started_at = std::exchange(call.started_at, kNever);
  if (started_at != kNever && has_succeeded) {
    context_.call_tally.record_latency(call.method, context_.clock.refresh() - started_at);
  }
  context_.directory.set_alias(call, {});
}

// Whether the callee can have received the whole request.
bool Caller::was_sent(const Call& call) const {
  if (call.has_response_begun) return true;
  if (call.is_waiting()) return false;
  return call.long_request != nullptr ? call.long_request->was_all_sent()
                                      : link_.has_sent(call.position);
}

// Defers the callback, since the code that failed the call may still be modifying the session.
void Caller::report_failure(Call& call, absl::Status status, bool none_ran) {
  Execution execution = none_ran || !was_sent(call) ? Execution::kNotExecuted : Execution::kUnknown;
  if (call.has_response_begun) execution = Execution::kExecuted;
  context_.upcalls.defer(
      take_failure(call, {.payload = {}, .status = std::move(status), .execution = execution}));
}

// Marks the call abandoned, and returns the task that reports the failure to the application.
[[gnu::noinline]] absl::AnyInvocable<void()> Caller::take_failure(Call& call,
                                                                  ResponseParts outcome) {
  // A call that the callee has returned keeps its first key as its alias.
  const CallId id = call.alias != CallId() ? call.alias : key_id(call);
  call.state = Call::State::kAbandoned;
  clear_extras(call, false);
  count_failure(call.method, outcome.status);
  if (call.retention == Call::Retention::kNone) {
    return [on_done = std::move(call.on_done), outcome = std::move(outcome)]() mutable {
      if (on_done) on_done({}, nullptr, &outcome);
    };
  }
  const RetainedRequest& retained = call.retained;
  FailedCall failed{.method = {call.method, {}, call.retention == Call::Retention::kIdempotent},
                    .payload = {retained.bytes.get(), retained.bytes.get() + call.retained_bytes},
                    .deadline = call.deadline,
                    .id = id,
                    .on_done = std::move(call.on_done),
                    .outcome = std::move(outcome)};
  return
      [handler = retained.on_failure, failed = std::move(failed)]() mutable { (*handler)(failed); };
}

void Caller::count_failure(MethodId method, const absl::Status& status) {
  ++context_.counters.calls_failed;
  context_.call_tally.count_failure(method, status.code());
}

[[gnu::noinline]] void Caller::abandon(Call& call, absl::Status status) {
  RPC_ASSERT(call.is_awaited());
  const Cause cause = cause_of(status);
  report_failure(call, std::move(status), false);
  if (call.is_waiting()) return remove_waiting(call);
  write_frame(link_, wire::FrameType::kCancel, call.key, {}, cause);
  // A request that is still queued must be dropped, since it has been reported as not executed.
  link_.revise_queued();
}

// Returns null unless the application is still waiting for the call.
Call* Caller::find(CallId id) const {
  Call* call = find(wire::CallKey{id.value});
  if (call == nullptr) call = context_.directory.find(id);
  return call != nullptr && &call->caller == this && call->is_awaited() ? call : nullptr;
}

void Caller::cancel(CallId id) {
  Call* const call = find(id);
  if (call == nullptr) return;
  abandon(*call, make_status(Cause::kCancelled,
                             call_message(peer_name(), context_.method_names.find(call->method),
                                          "the call was cancelled")));
}

void Caller::fail_all(const absl::Status& status, DeliveryBound reach) {
  waiting_.for_each([&](Call& call) { abandon(call, status); });
  for (const std::unique_ptr<Call>& call : slots_.all()) {
    const bool is_beyond_reach = call->long_request != nullptr ? call->position >= reach.bytes
                                                               : call->position > reach.position;
    if (call->is_awaited()) report_failure(*call, status, is_beyond_reach);
    if (call->state != Call::State::kFree) release_failed(*call);
  }
  RPC_ASSERT(is_idle());
}

// Gives each remaining call a timer of its own, which ends in `on_deadline`.
void Caller::on_timer() {
  for (const std::unique_ptr<Call>& call : slots_.all()) {
    if (!call->is_awaited() || call->deadline == kNever) continue;
    call->state = Call::State::kAwaitedWithExtras;
    context_.deadlines.schedule(*call, call->deadline);
  }
  if (parked_ != nullptr && parked_->retry_at() <= context_.clock.now()) retry_held_back();
  if (parked_ != nullptr) wake_by(parked_->retry_at());
}

bool Caller::revise_request(wire::CallKey key, std::byte* body) {
  Call* const call = find(key);
  if (call == nullptr || !call->is_awaited() || call->has_response_begun) {
    return false;
  }
  const Time now = context_.clock.now();
  const auto header = load<wire::RequestHeader>(body);
  if (!was_sent(*call) && (call->deadline <= now || sheds(*call, header.timeout()))) {
    // The request was never sent, so the slot can be released without a Cancel.
    const absl::Status& reason = call->deadline <= now ? deadline_exceeded() : shed_by_caller();
    report_failure(*call, overload_error(reason, call->method), true);
    release_failed(*call);
    return false;
  }
  store(body, wire::RequestHeader::with_deadline(header.method(), call->deadline, now));
  return true;
}

bool Caller::revise_announcement(wire::CallKey key, std::byte* body) const {
  const Call* const call = find(key);
  if (call == nullptr || call->long_request == nullptr) return false;
  store(body,
        wire::RequestHeader::with_deadline(call->method, call->deadline, context_.clock.now()));
  return true;
}

void Caller::trim() {
  RPC_ASSERT(is_idle());
  for (const std::unique_ptr<Call>& call : slots_.all()) {
    floor_ = std::max(floor_, wire::generation_of(call->key));
  }
  // The callee always keeps its first slot.
  if (slots_.size() > 1) write_frame(link_, wire::FrameType::kFloor, wire::make_key(0, floor_));
  slots_.resize(0);
  free_ = nullptr;
  spare_.reset();
  parked_.reset();
  PeerThrottles::remove_expired(link_, context_.clock.now());
}

}  // namespace rpc::detail
