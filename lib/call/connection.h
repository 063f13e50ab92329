// One session: a link, and the calls that each side makes over it.
#pragma once

#include <absl/status/status.h>

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/prefetch.h"
#include "lib/call/callee.h"
#include "lib/call/caller.h"
#include "lib/packet/link.h"
#include "librpc/session.h"

namespace rpc::detail {

class Connection;

/// Runs handlers. Dispatcher, in lib/endpoint, implements it.
class RequestSink {
 public:
  virtual ~RequestSink() = default;

  /// What to do with a long request. `kAnswered` means that it has been refused or returned.
  enum class Disposition : std::uint8_t { kAnswered, kIntoPool, kToBePlaced };

  /// Called when a long request begins to arrive, before it has a payload.
  virtual Disposition on_announcement(Connection& connection, const IncomingRequest& request,
                                      wire::MessageShape shape) = 0;

  /// Called for a `kToBePlaced` request once its payload and metadata have arrived. Returns memory
  /// for `size` bytes, or an empty Destination for the pool. An error must go to `refuse_body`.
  virtual absl::StatusOr<Destination> place_body(Connection& connection,
                                                 const IncomingRequest& request,
                                                 std::size_t size) = 0;
  virtual void refuse_body(Connection& connection, const IncomingRequest& request,
                           const absl::Status& status) = 0;

  /// Must answer, return or defer the call, through its Callee.
  virtual void on_request(Connection& connection, const IncomingRequest& request) = 0;
};

/// Is notified of changes to the sessions that the application can see.
class SessionObserver {
 public:
  virtual ~SessionObserver() = default;

  /// Only a change to "connected" may run the application's code synchronously. Once the session
  /// has ended, the observer must drop its references to `connection`.
  virtual void on_state_change(Connection& connection) = 0;

  /// May be called more than once for a session.
  virtual void on_peer_draining(Connection& connection) = 0;

  /// The address by which the application knows the peer.
  virtual std::string peer_name(const Connection& connection) const = 0;
};

/// Passes each frame to the Caller or the Callee, and keeps the session's state. Nothing that the
/// application can call ends a session synchronously, so it stays valid during a callback.
class Connection final : public LinkOwner {
 public:
  Connection(LinkContext& links, CallContext& context, const PreparedAlgorithm& algorithm)
      : link_(links, *this, algorithm),
        context_(context),
        serial_(++context.sessions_made),
        caller_(link_, context, transfers_),
        callee_(link_, context, transfers_) {}

  /// The link is the first member. Computing the address, in place of reading `Link::owner`, lets
  /// the compiler reach the link and its connection through one register.
  static Connection& of(Link& link) {
    std::byte* const address = reinterpret_cast<std::byte*>(&link) - sizeof(LinkOwner);
    RPC_ASSERT(static_cast<void*>(address) == &link.owner());
    return *reinterpret_cast<Connection*>(address);
  }

  Link& link() { return link_; }
  const Link& link() const { return link_; }
  Caller& caller() { return caller_; }
  Callee& callee() { return callee_; }
  CallContext& context() const { return context_; }

  /// Identifies the session. Unlike the link's id, it is not reused.
  std::uint64_t serial() const { return std::uint64_t{serial_} << 32 | link_.id(); }

  SessionState state() const;
  /// OK while the session accepts new calls.
  const absl::Status& status() const { return status_; }
  /// Why this side is closing, if it is.
  Cause closing() const { return closing_; }
  /// The agreed limit, or until the session opens, this side's.
  std::size_t max_message_bytes() const { return callee_.max_message_bytes(); }
  std::string peer_name() const;
  SessionStats stats() const;

  /// Whether the session is visible to the application and has not ended.
  bool is_live() const {
    return link_.state() == Link::State::kOpen || link_.state() == Link::State::kDialing;
  }

  /// Whether a call is in progress, or a frame is waiting to be sent.
  bool has_pending_work() const { return has_calls() || (is_live() && link_.has_unsent()); }

  /// Asks a client to make its calls elsewhere. The session's state does not change on either side.
  void send_go_away();

  /// Refuses new calls, and ends the session once the calls in progress have finished.
  void close(Cause cause);

  /// Ends the session at once, and sends a single Close. Must not be called from a callback.
  void abort(const absl::Status& status);

  /// Processes the payload of a packet, and returns whether it was well formed. `Sink` is a
  /// template parameter so that a request reaches its handler with no virtual call. Short requests
  /// and responses are handled below, and all other frames in connection_frames.cc.
  template <std::derived_from<RequestSink> Sink>
  bool receive(Bytes frames, Time arrived_at, Sink& sink);

  /// Like `receive`, for as many of the leading packets as hold one frame each.
  template <std::derived_from<RequestSink> Sink>
  DeliveredRun receive_run(std::span<const RxPacket> packets, Time arrived_at, Sink& sink);

  /// Prefetches the memory that a call will touch, so that the cache misses overlap.
  void prefetch_for_send() const {
    if (!caller_.is_idle()) return;
    caller_.prefetch_slot();
    link_.prefetch_buffers();
  }

  /// Passes the fragments in the FragmentCoalescer to the general path.
  void flush_coalescer(RequestSink& sink);

  /// Continues one of this session's direct transfers after the transport has reported progress.
  void advance(DirectTransfer& transfer, RequestSink& sink);

  /// Schedules one of this session's streams, which has frames to send.
  void queue(StreamFlow& stream);

  /// Called by `Engine::flush` when it is this session's turn to send.
  void transmit() {
    if (rarely(needs_slow_path_)) return transmit_slow_path();
    link_.transmit();
  }

 private:
  void on_open() override;
  void on_dial_failed(const absl::Status& status) override { abort(status); }
  void on_peer_silent() override;
  void on_stalled() override;
  void on_peer_gone() override;
  void on_peer_closed(Cause cause, bool is_clean, DeliveryBound reach) override;
  void on_peer_reset() override;
  void on_flooded() override;
  void on_lost(Bytes payload) override;
  void on_chunk_lost(std::uint64_t tag) override;
  std::size_t revise(std::span<std::byte> payload) override;
  ChunkRun next_chunks(std::byte* head) override;
  void on_chunks_sent(std::uint32_t count) override;
  bool is_busy() const override {
    return has_calls() || caller_.is_checking_callee() || !status_.ok();
  }
  void on_idle() override;

  bool has_ended() const { return link_.state() >= Link::State::kClosing; }
  bool has_calls() const { return !caller_.is_idle() || !callee_.is_idle(); }
  wire::CallLimits agreed_limits() const;

  template <typename Sink>
  bool on_frame(wire::FrameType type, wire::CallKey key, Bytes body, Time arrived_at, Sink& sink);
  bool on_other_frame(wire::FrameType type, wire::CallKey key, Bytes body, Time arrived_at,
                      RequestSink& sink);
  bool on_request_with_metadata(wire::CallKey key, Bytes body, Time arrived_at, RequestSink& sink);
  bool on_fragment_frame(wire::FrameType type, wire::CallKey key, Bytes body, Time arrived_at,
                         RequestSink& sink);
  /// Stores the leading packets that continue one long message in order, and returns their number.
  std::size_t receive_fragment_run(std::span<const RxPacket> packets);
  Block* allocate_to_coalesce(wire::FrameType type, wire::CallKey key, const Fragment& first);
  bool on_coalesced(FragmentCoalescer& coalescer, RequestSink& sink);
  bool on_fragment(wire::FrameType type, wire::CallKey key, const Fragment& fragment,
                   Time arrived_at, RequestSink& sink);
  bool on_request_fragment(wire::CallKey key, const Fragment& fragment, Time arrived_at,
                           RequestSink& sink);
  bool on_announcement(wire::CallKey key, wire::Announcement announcement, Time arrived_at,
                       RequestSink& sink, std::optional<std::uint32_t> fragment_index);
  bool on_request_progress(wire::CallKey key, InboundMessage::Progress progress, RequestSink& sink);
  void place_request(wire::CallKey key, InboundMessage& message, RequestSink& sink);
  bool on_direct_frame(wire::FrameType type, wire::CallKey key, Bytes body, RequestSink& sink);
  bool on_progress(wire::CallKey key, bool is_response, InboundMessage::Progress progress,
                   RequestSink& sink);
  bool on_unadmitted(Callee::Admission admission, wire::CallKey key,
                     std::optional<wire::RequestHeader> request = {}, Bytes payload = {});
  bool revise_frame(wire::FrameType type, wire::CallKey key, std::byte* body);

  /// Each returns null if the call with this key has no such message or stream.
  OutboundMessage* find_outbound(wire::CallKey key, bool is_response) const;
  InboundMessage* find_inbound(wire::CallKey key, bool is_response) const;
  StreamFlow* find_stream(wire::CallKey key, bool is_caller) const;

  void transmit_slow_path();
  void on_peer_lost(Cause cause, std::string_view how);
  void on_drain(Cause cause);
  void end_if_drained();
  void end(const absl::Status& status, Link::CloseMode mode, DeliveryBound reach = {});

  Link link_;
  CallContext& context_;
  absl::Status status_;
  Cause closing_ = Cause::kNone;
  /// Whether the session is closing, or may have streams with frames to send.
  bool needs_slow_path_ = false;
  std::uint32_t serial_;
  Transfers transfers_;
  Caller caller_;
  Callee callee_;
};

template <typename Sink>
bool Connection::on_frame(wire::FrameType type, wire::CallKey key, Bytes body, Time arrived_at,
                          Sink& sink) {
  if (type == wire::FrameType::kResponse) {
    if (rarely(body.size() > max_message_bytes())) return false;
    caller_.on_response(key, body);
    return true;
  }
  if (rarely(type != wire::FrameType::kRequest)) {
    return wire::is_fragment(type) ? on_fragment_frame(type, key, body, arrived_at, sink)
                                   : on_other_frame(type, key, body, arrived_at, sink);
  }
  // If the body is shorter than its header, the subtraction wraps and the check fails too.
  if (rarely(body.size() - sizeof(wire::RequestHeader) > max_message_bytes())) return false;
  const Callee::Admission admission = callee_.admit(key);
  const auto request = load<wire::RequestHeader>(body.data());
  if (rarely(admission != Callee::Admission::kNew)) {
    return on_unadmitted(admission, key, request, body.subspan(sizeof(request)));
  }
  sink.on_request(*this, {.key = key,
                          .deadline = request.deadline(arrived_at),
                          .method = request.method(),
                          .payload = body.subspan(sizeof(request))});
  return true;
}

template <std::derived_from<RequestSink> Sink>
bool Connection::receive(Bytes frames, Time arrived_at, Sink& sink) {
  const auto visit = [&](wire::FrameType type, wire::CallKey key, Bytes body) {
    return on_frame(type, key, body, arrived_at, sink);
  };
  const bool is_well_formed = wire::for_each_frame(frames, visit);
  // No frame and no callback ends a session, so the frames need no check between them.
  RPC_ASSERT(!has_ended());
  return is_well_formed;
}

template <std::derived_from<RequestSink> Sink>
DeliveredRun Connection::receive_run(std::span<const RxPacket> packets, Time arrived_at,
                                     Sink& sink) {
  constexpr std::size_t kHeadersBytes = sizeof(wire::PacketHeader) + sizeof(wire::FrameHeader);
  const RxPacket* packet = packets.data();
  const RxPacket* const end = packet + packets.size();
  const auto done = [&] { return static_cast<std::size_t>(packet - packets.data()); };
  if (transfers_.is_receiving()) packet += receive_fragment_run(packets);
  for (; packet != end; ++packet) {
    RPC_ASSERT(link_.state() == Link::State::kOpen);
    const Bytes data = packet->data;
    if (rarely(data.size() < kHeadersBytes)) break;
    const std::byte* const header = &data[sizeof(wire::PacketHeader)];
    const Bytes body = data.subspan(kHeadersBytes);
    if (rarely(wire::size_in(header) != body.size())) break;
    if (rarely(!on_frame(wire::type_in(header), wire::key_in(header), body, arrived_at, sink)))
      return {done(), true};
  }
  return {done()};
}

}  // namespace rpc::detail
