// The traffic of an open Connection: which side each frame goes to, and which requests may run.
#include <optional>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/protocol/connection.h"

namespace rpc::detail {
namespace {

Time deadline_after(wire::Timeout timeout, Time now) {
  constexpr auto kLongest = static_cast<wire::Timeout>(Duration::max().count());
  return timeout >= kLongest ? kNever : after(now, Duration(timeout));
}

// The clock is read anew, since the handlers before this one may have been slow.
bool has_passed(Time deadline, const Context& context) {
  return rarely(deadline != kNever) && deadline <= context.host.read_clock();
}

Written write_bare(const QueuedFrame& frame, PacketWriter& writer, std::uint8_t flags = 0) {
  if (writer.room() < sizeof(wire::FrameHeader)) return Written::kNoRoom;
  writer.put(wire::FrameHeader{.type = frame.type(),
                               .flags = flags,
                               .slot = frame.header.slot,
                               .call_id = frame.header.call_id});
  return Written::kDone;
}

}  // namespace

wire::Verdict Connection::on_data(const wire::PacketHeader& header, Bytes frames,
                                  const Arrival& arrival) {
  if (phase_ != Phase::kOpen) [[unlikely]] {
    if (has_ended()) {
      // A Reset would not say how the session ended.
      wants_close_ = phase_ == Phase::kLingering;
      make_ready();
      return wire::Verdict::kAccepted;
    }
    ++context().counters.open_sessions;
    on_connected();
  }
  const wire::Verdict verdict =
      receive(header, frames, arrival, [this](Bytes bytes) { return on_frames(bytes); });
  if (rarely(has_too_many_slots_) || is_flooded()) {
    abort_overloaded();
    return wire::Verdict::kAccepted;
  }
  if (closing_ != Cause::kNone) [[unlikely]] {
    make_ready();
  }
  return verdict;
}

[[gnu::noinline]] void Connection::abort_overloaded() {
  abort(make_status(Cause::kOverloaded,
                    concat("the session with ", peer_name(),
                           has_too_many_slots_ ? " needs more than max_inbound_slots allows"
                                               : " was sent calls whose answers it did not take")));
}

[[gnu::flatten, gnu::noinline]] bool Connection::on_frames(Bytes frames) {
  while (frames.size() >= sizeof(wire::FrameHeader)) {
    const auto frame = wire::load<wire::FrameHeader>(frames.data());
    frames = frames.subspan(sizeof(frame));
    if (frame.size > frames.size()) [[unlikely]] {
      return false;
    }
    const Bytes body = frames.first(frame.size);
    frames = frames.subspan(frame.size);
    bool is_good = false;
    if (frame.type == wire::FrameType::kRequest) {
      is_good = on_request(frame, body);
    } else if (usually(frame.type == wire::FrameType::kResponse)) {
      is_good = caller_.on_response({frame.slot, frame.call_id}, body);
    } else {
      is_good = on_rare_frame(frame, body);
    }
    if (!is_good) [[unlikely]] {
      return false;
    }
  }
  return frames.empty();
}

bool Connection::on_request(const wire::FrameHeader& frame, Bytes body) {
  WholeRequest request{.payload = body, .method = frame.method};
  if ((frame.flags & wire::FrameHeader::kHasTimeout) != 0) [[unlikely]] {
    if (body.size() < sizeof(wire::Timeout)) return false;
    request.deadline = deadline_after(wire::load<wire::Timeout>(body.data()), context().arrived_at);
    request.payload = body.subspan(sizeof(wire::Timeout));
  }
  if (request.payload.size() > terms().max_message_bytes) [[unlikely]] {
    return false;
  }
  const CallKey call{frame.slot, frame.call_id};
  const Callee::Novelty novelty = callee_.admit(call);
  if (novelty != Callee::Novelty::kNew) [[unlikely]] {
    if (!is_acceptable(novelty)) return false;
    ++context().counters.duplicate_requests;
  } else if (closing_ != Cause::kNone) [[unlikely]] {
    refuse(call, request.method, request.deadline);
  } else {
    run(call, request);
  }
  return true;
}

bool Connection::is_acceptable(Callee::Novelty novelty) {
  has_too_many_slots_ |= novelty == Callee::Novelty::kTooManySlots;
  return !has_too_many_slots_ && novelty != Callee::Novelty::kNoSuchSlot;
}

void Connection::run(CallKey call, const WholeRequest& request) {
  Context& shared = context();
  if (rarely(shared.counters.pending_requests >= shared.config.max_pending_requests) ||
      has_passed(request.deadline, shared)) {
    return refuse(call, request.method, request.deadline);
  }
  shared.requests.on_request(*this, call, request);
}

[[gnu::noinline]] absl::Status Connection::refusal_of(MethodId method, Time deadline) const {
  const Context& shared = context();
  if (has_passed(deadline, shared)) return deadline_exceeded();
  if (closing_ == Cause::kShuttingDown) return make_status(closing_, "it is shutting down");
  if (closing_ != Cause::kNone) return make_status(closing_, "it is closing the session");
  if (shared.counters.pending_requests >= shared.config.max_pending_requests) {
    return make_status(Cause::kOverloaded, concat("it has reached its max_pending_requests of ",
                                                  shared.config.max_pending_requests));
  }
  return shared.requests.serves(method) ? absl::OkStatus() : unknown_method(method);
}

[[gnu::noinline]] void Connection::refuse(CallKey call, MethodId method, Time deadline) {
  refuse(call, refusal_of(method, deadline));
}

void Connection::refuse(CallKey call, const absl::Status& status) {
  ++context().counters.requests_refused;
  callee_.fail(call, status, Execution::kNotExecuted);
}

[[gnu::noinline]] bool Connection::on_rare_frame(wire::FrameHeader frame, Bytes body) {
  using wire::FrameType;
  const CallKey call{frame.slot, frame.call_id};
  switch (frame.type) {
    case FrameType::kRequestFragment:
    case FrameType::kResponseFragment:
      return on_fragment(frame, body);
    case FrameType::kRequestGrant:
    case FrameType::kResponseGrant: {
      if (body.size() != sizeof(wire::Grant)) return false;
      const auto grant = wire::load<wire::Grant>(body.data());
      frame.type == FrameType::kRequestGrant ? caller_.on_grant(call, grant)
                                             : callee_.on_grant(call, grant);
      return true;
    }
    case FrameType::kError:
      return caller_.on_error(frame, body, peer_name());
    case FrameType::kCancel: {
      // One that overtakes its request takes the slot, so the request will look like a repeat.
      const Callee::Novelty novelty = callee_.admit(call);
      if (!is_acceptable(novelty)) return false;
      if (novelty != Callee::Novelty::kOld) callee_.on_cancel(call);
      return true;
    }
    case FrameType::kRelease:
      callee_.on_release(call);
      return true;
    case FrameType::kFloor:
      callee_.on_floor(call.id);
      return true;
    case FrameType::kDrain:
      on_drain(static_cast<Cause>(frame.flags));
      return true;
    default:
      return false;
  }
}

[[gnu::flatten, gnu::noinline]] bool Connection::on_fragment(wire::FrameHeader frame, Bytes body) {
  const std::optional<Fragment> fragment = Fragment::parse(body, terms());
  if (!fragment) return false;
  if (frame.type == wire::FrameType::kRequestFragment) return on_request_fragment(frame, *fragment);
  return caller_.on_fragment({frame.slot, frame.call_id}, *fragment);
}

bool Connection::on_request_fragment(const wire::FrameHeader& frame, const Fragment& fragment) {
  const CallKey call{frame.slot, frame.call_id};
  const Callee::Novelty novelty = callee_.admit(call);
  if (!is_acceptable(novelty)) return false;
  if (novelty == Callee::Novelty::kNew) {
    // Refusing now saves receiving the rest.
    const Time deadline = deadline_after(fragment.header.timeout, context().arrived_at);
    if (const absl::Status refusal = refusal_of(frame.method, deadline); !refusal.ok()) {
      refuse(call, refusal);
      return true;
    }
    callee_.expect_fragments(call, fragment.header.message_bytes, deadline);
  }
  std::optional<Callee::Assembled> request;
  if (!callee_.on_fragment(call, fragment, request)) return false;
  if (request) {
    run(call, {request->buffer.bytes(), &request->buffer, request->deadline, frame.method});
  }
  return true;
}

[[gnu::flatten, gnu::noinline]] void Connection::transmit() {
  if (phase_ == Phase::kOpen) [[likely]] {
    Channel::transmit(
        [this](QueuedFrame& frame, PacketWriter& writer) { return write(frame, writer); });
  } else if (phase_ == Phase::kDialing) {
    dialer_->transmit();
  } else if (std::exchange(wants_close_, false)) {
    send_close();
  }
  if (closing_ != Cause::kNone) [[unlikely]] {
    end_if_drained();
  }
}

Written Connection::write(QueuedFrame& frame, PacketWriter& writer) {
  if (frame.type() == wire::FrameType::kResponse) return callee_.write_answer(frame, writer);
  if (frame.type() == wire::FrameType::kRequest && !frame.is_small) {
    Call* call = caller_.find(frame.call());
    if (usually(call != nullptr) && usually(call->is_plain))
      return caller_.write_whole(*call, writer);
  }
  // A copy is lent, so that the writer itself can stay in registers.
  PacketWriter copy = writer;
  const Written written = write_rare(frame, copy);
  writer = copy;
  return written;
}

[[gnu::flatten, gnu::noinline]] Written Connection::write_rare(QueuedFrame& frame,
                                                               PacketWriter& writer) {
  using wire::FrameType;
  switch (frame.type()) {
    case FrameType::kRequest:
    case FrameType::kRequestFragment:
      return caller_.write_request(frame, writer);
    case FrameType::kResponseFragment:
      return callee_.write_fragment(frame, writer);
    case FrameType::kError:
      return callee_.write_answer(frame, writer);
    case FrameType::kRequestGrant:
      return callee_.write_grant(frame, writer);
    case FrameType::kResponseGrant:
      return caller_.write_grant(frame, writer);
    case FrameType::kCancel:
      if (caller_.find(frame.call()) == nullptr) return Written::kObsolete;
      return write_bare(frame, writer);
    case FrameType::kDrain:
      return write_bare(frame, writer, static_cast<std::uint8_t>(closing_));
    default:
      return write_bare(frame, writer);
  }
}

}  // namespace rpc::detail
