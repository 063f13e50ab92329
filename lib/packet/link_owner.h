// What a link needs from the layer above it.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "librpc/status.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Payloads that the owner keeps, and lends for one packet each. Bulk data travels so, with no
/// copy. The chunks of a run are alike, so that the owner's work is done once for all of them.
struct ChunkRun {
  /// Where in its head a chunk has its 32-bit number. That and its tag go up by one each time.
  static constexpr std::size_t kNumberOffset = 20;
  /// The size of the heads of a run of several.
  static constexpr std::size_t kHeadBytes = 32;

  std::uint32_t count = 1;
  /// What the owner wrote in front of the first body.
  std::size_t head_bytes = 0;
  /// The first one. The others follow it in memory.
  Bytes body;
  BodyHold hold;
  bool zero_copy = false;
  /// Comes back in `on_chunk_lost`.
  std::uint64_t tag = 0;
};

/// How much of what a link sent may have reached its peer. The default is all of it.
struct Reach {
  /// No write with a later `Link::write_position` did.
  std::uint64_t position = ~std::uint64_t{0};
  /// No packet did that left once `Link::bytes_sent` had reached this.
  std::uint64_t bytes = ~std::uint64_t{0};
};

/// None of this is called for an ordinary packet. Each method may write to the link.
class LinkOwner {
 public:
  virtual ~LinkOwner() = default;

  /// The handshake is over, and the peer is known to receive.
  virtual void on_open() = 0;

  /// After each of these seven, the owner must close the link.
  virtual void on_dial_failed(const absl::Status& status) = 0;
  virtual void on_peer_silent() = 0;
  /// The peer answers probes, and has acknowledged nothing else for `stall_timeout`.
  virtual void on_stalled() = 0;
  /// The transport knows that the peer has ended. That says nothing of what it had received.
  virtual void on_peer_gone() = 0;
  virtual void on_peer_closed(Cause cause, bool is_clean, Reach reach) = 0;
  virtual void on_peer_reset() = 0;
  /// More has piled up than a peer that follows the protocol can cause.
  virtual void on_flooded() = 0;

  /// A packet was declared lost, though it may have arrived. The link never sends it again.
  virtual void on_lost(Bytes payload) = 0;
  virtual void on_chunk_lost(std::uint64_t tag) = 0;

  /// Called just before a packet leaves, if it has waited or `Link::revise_queued` asked for that.
  /// The owner may change and shorten the payload, and returns its new size.
  virtual std::size_t revise(std::span<std::byte> payload) = 0;

  /// Called only while the owner says that it has chunks ready. `on_chunks_sent` follows at once,
  /// and says how many of the run the link took.
  virtual ChunkRun next_chunks(std::byte* head) = 0;
  virtual void on_chunks_sent(std::uint32_t count) = 0;

  /// Whether the owner waits for the peer, whose silence then counts sooner.
  virtual bool is_busy() const = 0;

  /// The link has been quiet for a while, and has freed its buffers.
  virtual void on_idle() = 0;
};

}  // namespace rpc::detail
