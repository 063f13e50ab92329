// One session, from its handshake until its peer has been told that it ended.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <string>

#include "lib/protocol/callee.h"
#include "lib/protocol/caller.h"
#include "lib/protocol/channel.h"
#include "lib/protocol/dialer.h"
#include "librpc/session.h"

namespace rpc::detail {

/// Passes frames between the channel and the two sides of its calls, and keeps the session's state.
/// Nothing that the application can call ends it at once, so it stays whole during a callback.
class Connection final : public Channel {
 public:
  /// An initiator, which then needs `dial`, or an acceptor, which needs `accept`.
  using Channel::Channel;

  void dial(std::unique_ptr<Dialer> dialer);
  void accept(const Agreement& agreement, std::uint64_t cookie);

  SessionState state() const;
  /// OK while it takes calls.
  const absl::Status& status() const { return status_; }
  std::string peer_name() const;
  const Dialer* dialer() const { return dialer_.get(); }

  /// Whether it was accepted, and its initiator has not yet sent anything.
  bool is_half_open() const { return phase_ == Phase::kHalfOpen; }
  std::uint64_t cookie() const { return cookie_; }

  /// Whether a call is under way, or a frame is waiting to leave.
  bool is_unfinished() const { return has_calls() || (phase_ == Phase::kOpen && has_unsent()); }

  /// Whether a packet with this header belongs to it.
  bool matches(const wire::PacketHeader& header) const {
    const bool is_from_initiator = (header.flags & wire::PacketHeader::kFromInitiator) != 0;
    return usually(header.token == token()) && usually(is_from_initiator != is_initiator()) &&
           usually(terms().slots != 0);
  }

  Caller& caller() { return caller_; }
  Callee& callee() { return callee_; }

  /// Refuses new calls, and ends once those under way have.
  void close(Cause cause);

  /// Ends at once, and tells the peer once. Not during a callback.
  void abort(const absl::Status& status);

  wire::Verdict on_data(const wire::PacketHeader& header, Bytes frames, const Arrival& arrival);
  void on_close(const wire::PacketHeader& header);
  void on_reset();
  wire::Verdict on_handshake(const wire::Handshake& message);
  void on_timer();

  /// The TxQueue must have room.
  void transmit();

 private:
  enum class Phase : std::uint8_t {
    kOpen,
    kDialing,
    kHalfOpen,
    /// It has ended for the application, and is telling the peer.
    kLingering,
    kFinished
  };

  /// What the peer is told of an end.
  enum class Farewell : std::uint8_t { kNone, kOnce, kClean };

  static constexpr std::uint8_t kMaxCloses = 6;

  bool has_ended() const { return phase_ >= Phase::kLingering; }
  bool has_calls() const { return !caller_.is_idle() || !callee_.is_idle(); }

  bool on_frames(Bytes frames);
  bool on_request(const wire::FrameHeader& frame, Bytes body);
  bool on_rare_frame(wire::FrameHeader frame, Bytes body);
  bool on_fragment(wire::FrameHeader frame, Bytes body);
  bool on_request_fragment(const wire::FrameHeader& frame, const Fragment& fragment);
  bool is_acceptable(Callee::Novelty novelty);
  void on_drain(Cause cause);
  void run(CallKey call, const WholeRequest& request);
  absl::Status refusal_of(MethodId method, Time deadline) const;
  void refuse(CallKey call, MethodId method, Time deadline);
  void refuse(CallKey call, const absl::Status& status);
  void abort_overloaded();

  Written write(QueuedFrame& frame, PacketWriter& writer);
  Written write_rare(QueuedFrame& frame, PacketWriter& writer);

  void on_connected();
  void run_open_timers();
  void end_if_drained();
  void end(const absl::Status& status, Farewell farewell, bool none_ran = false);
  void send_close();
  void finish();
  absl::Status silence() const;

  Phase phase_ = Phase::kDialing;
  /// Why this side is closing, if it is.
  Cause closing_ = Cause::kNone;
  bool has_too_many_slots_ = false;
  Farewell farewell_ = Farewell::kNone;
  std::uint8_t closes_sent_ = 0;
  bool wants_close_ = false;
  absl::Status status_;
  Caller caller_{*this};
  Callee callee_{*this};
  std::unique_ptr<Dialer> dialer_;
  std::uint64_t cookie_ = 0;
};

/// Whether a session that ends for this reason has closed, and not failed.
constexpr bool is_orderly(Cause cause) {
  return cause == Cause::kSessionClosed || cause == Cause::kShuttingDown;
}

}  // namespace rpc::detail
