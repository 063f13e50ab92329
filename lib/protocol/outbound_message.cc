#include "lib/protocol/outbound_message.h"

#include <algorithm>

namespace rpc::detail {

[[gnu::noinline]] void OutboundMessage::start(Channel& channel, wire::FrameType type, CallKey call,
                                              std::uint32_t size) {
  const wire::Limits& terms = channel.terms();
  type_ = type;
  count_ = wire::fragment_count(size, terms.max_datagram_bytes);
  next_ = 0;
  grant_ = {.fragments =
                wire::unscheduled_fragments(terms.unscheduled_bytes, terms.max_datagram_bytes)};
  proceed(channel, call);
}

void OutboundMessage::proceed(Channel& channel, CallKey call) {
  stop(channel);
  if (next_ == count_) {
    state_ = State::kAllSent;
  } else if (next_ < grant_.fragments) {
    state_ = State::kQueued;
    channel.queue(type_, call);
  } else {
    state_ = State::kAwaitingGrant;
    ++channel.messages_awaiting_grants;
  }
}

void OutboundMessage::on_grant(Channel& channel, CallKey call, const wire::Grant& grant) {
  if (!is_started() || grant.round < grant_.round) return;
  if (grant.round > grant_.round) {
    next_ = 0;
    grant_ = grant;
  }
  grant_.fragments = std::max({grant_.fragments, grant.fragments, 1U});
  if (state_ != State::kQueued) proceed(channel, call);
}

Written OutboundMessage::write(Channel& channel, QueuedFrame& frame, PacketWriter& writer,
                               const Payload& payload, MethodId method, wire::Timeout timeout) {
  const bool is_resend = frame.is_resend;
  // A new round will reach such a fragment by itself.
  if (is_resend && frame.index >= next_) return Written::kObsolete;
  const std::uint32_t index = is_resend ? frame.index : next_;
  const std::uint32_t full_size = wire::fragment_bytes(channel.terms().max_datagram_bytes);
  const std::uint32_t offset = index * full_size;
  const Bytes body = payload.bytes().subspan(offset, std::min(full_size, payload.size() - offset));
  const std::size_t size = sizeof(wire::FragmentHeader) + body.size();
  if (writer.room() < sizeof(wire::FrameHeader) + size) return Written::kNoRoom;

  writer.put(wire::FrameHeader{.type = type_,
                               .slot = frame.header.slot,
                               .method = method,
                               .size = static_cast<std::uint16_t>(size),
                               .call_id = frame.header.call_id});
  writer.put(wire::FragmentHeader{payload.size(), index, timeout});
  // The key of another endpoint's buffer belongs to another device.
  Block* block = payload.block();
  const bool is_own = block->pool == nullptr || block->pool == &channel.context().pool;
  channel.context().tx.attach(writer, block, body, is_own && !is_resend);
  if (!is_resend) {
    frame.index = next_++;
    proceed(channel, frame.call());
  }
  return Written::kDone;
}

}  // namespace rpc::detail
