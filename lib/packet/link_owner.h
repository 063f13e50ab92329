// What a link needs from the layer above it.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "librpc/status.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// How many of the packets that were offered together an owner has processed.
struct DeliveredRun {
  std::size_t packets = 0;
  /// Whether it stopped at a malformed packet, which must not be offered again.
  bool is_next_malformed = false;
};

/// Consecutive chunks of bulk data. A chunk is the payload of one packet, sent from the owner's
/// memory without a copy. The chunks of a run have the same size and layout, so the owner prepares
/// only the first.
struct ChunkRun {
  /// The offset of the 32-bit chunk number in the head. The number and the tag increase by one with
  /// each chunk.
  static constexpr std::size_t kNumberOffset = 20;
  /// The required head size when `count` is more than 1.
  static constexpr std::size_t kHeadBytes = 32;

  Bytes body_of(std::uint32_t chunk) const {
    return {body.data() + std::min(chunk * body.size(), readable_bytes - body.size()), body.size()};
  }

  std::uint32_t count = 1;
  /// The size of the head that the owner wrote for the first chunk.
  std::size_t head_bytes = 0;
  /// The body of the first chunk. The other bodies follow it in memory.
  Bytes body;
  /// How much can be read from the start of `body`. A body that would end later is moved back to
  /// end there.
  std::size_t readable_bytes = 0;
  BodyHold hold;
  bool zero_copy = false;
  /// Passed back to `on_chunk_lost`.
  std::uint64_t tag = 0;
};

/// An upper bound on how much of a link's data reached the peer. By default, all of it may have.
struct DeliveryBound {
  /// Writes with a later `Link::write_position` did not arrive.
  std::uint64_t position = ~std::uint64_t{0};
  /// Packets sent after `Link::bytes_sent` had reached this value did not arrive.
  std::uint64_t bytes = ~std::uint64_t{0};
};

/// The callbacks of a link, which Connection implements in lib/call. None is on the path of an
/// ordinary packet, and each may write to the link. Received payloads take another way up: the
/// `deliver` argument of `Multiplexer::receive`.
class LinkOwner {
 public:
  virtual ~LinkOwner() = default;

  /// The handshake is complete, and the peer's address is validated.
  virtual void on_open() = 0;

  /// The owner must close the link in each of the next seven callbacks.
  virtual void on_dial_failed(const absl::Status& status) = 0;
  virtual void on_peer_silent() = 0;
  /// The peer answers probes, and has acknowledged nothing else for `stall_timeout`.
  virtual void on_stalled() = 0;
  /// The transport reports that the peer has exited. It is unknown which packets the peer received.
  virtual void on_peer_gone() = 0;
  virtual void on_peer_closed(Cause cause, bool is_clean, DeliveryBound bound) = 0;
  virtual void on_peer_reset() = 0;
  /// More packets are queued or unacknowledged than a correct peer can cause.
  virtual void on_flooded() = 0;

  /// A packet was declared lost, though it may have arrived. Retransmission is up to the owner.
  virtual void on_lost(Bytes payload) = 0;
  virtual void on_chunk_lost(std::uint64_t tag) = 0;

  /// Called just before a packet is sent, if it was delayed or `Link::revise_queued` was called.
  /// The owner may change and shorten the payload, and returns its new size.
  virtual std::size_t revise(std::span<std::byte> payload) = 0;

  /// Called only in the state `Chunks::kReady`. `on_chunks_sent` follows at once, with the number
  /// of chunks that the link sent.
  virtual ChunkRun next_chunks(std::byte* head) = 0;
  virtual void on_chunks_sent(std::uint32_t count) = 0;

  /// Whether the owner is waiting for the peer. If so, `peer_timeout` applies instead of
  /// `idle_timeout`.
  virtual bool is_busy() const = 0;

  /// The link has been quiet for a while, and has freed its buffers.
  virtual void on_idle() = 0;
};

}  // namespace rpc::detail
