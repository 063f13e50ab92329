// The sending of one large message.
#pragma once

#include <cstdint>

#include "lib/memory/payload.h"
#include "lib/protocol/channel.h"
#include "lib/protocol/wire.h"

namespace rpc::detail {

/// It has at most one unsent frame in the outbox, which stands for its next fragment and is queued
/// again behind whatever else is waiting. That is how messages take turns.
class OutboundMessage {
 public:
  /// `type` is the kind of fragment.
  void start(Channel& channel, wire::FrameType type, CallKey call, std::uint32_t size);

  /// Must precede its end, or another `start`.
  void stop(Channel& channel) {
    if (state_ == State::kAwaitingGrant) --channel.messages_awaiting_grants;
    state_ = State::kIdle;
  }

  bool is_started() const { return state_ != State::kIdle; }
  /// Whether the last fragment has been sent in this round.
  bool is_all_sent() const { return state_ == State::kAllSent; }

  void on_grant(Channel& channel, CallKey call, const wire::Grant& grant);

  Written write(Channel& channel, QueuedFrame& frame, PacketWriter& writer, const Payload& payload,
                MethodId method, wire::Timeout timeout);

 private:
  enum class State : std::uint8_t { kIdle, kQueued, kAwaitingGrant, kAllSent };

  /// Queues the next fragment if it may be sent.
  void proceed(Channel& channel, CallKey call);

  std::uint32_t count_ = 0;
  std::uint32_t next_ = 0;
  wire::Grant grant_;
  wire::FrameType type_ = {};
  State state_ = State::kIdle;
};

}  // namespace rpc::detail
