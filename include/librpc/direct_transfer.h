// The interface through which a transport moves a large message without datagrams: the receiver
// reads it directly from the sender's memory, as with an RDMA READ. Applications do not need this
// header.
//
// A transfer takes one or more steps. In each, the receiver sends its `DirectRead::request`, the
// sender exposes the next pieces and sends its `Exposure::offer`, and the receiver reads them. The
// endpoint delivers the request and the offer reliably, but a peer may forge either. If anything
// fails, the endpoint sends the message in datagrams instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "librpc/body.h"
#include "librpc/transport.h"

namespace rpc {

/// The largest size of `DirectRead::request`.
inline constexpr std::size_t kMaxDirectRequestBytes = 64;

/// A contiguous, non-empty part of a message. A sender's piece must not be written to.
struct MemoryPiece {
  std::span<std::byte> bytes;
  /// The key of the registered region that contains `bytes`, if there is one.
  std::optional<MemoryKey> key;
};

/// While any transfer is `kPending`, its transport must call `Transport::report_progress` whenever
/// the state may have changed.
enum class DirectState : std::uint8_t { kPending, kDone, kFailed };

/// The sender's side of one step. Destroying it revokes the peer's access. The transport keeps the
/// `BodyHold` until the revocation has taken effect.
class LIBRPC_API Exposure {
 public:
  virtual ~Exposure() = default;

  /// Returns the current state. `kDone` means that the peer can read, and that `pieces` and `offer`
  /// may be called.
  virtual DirectState advance(Time now) = 0;
  /// Returns how many of the leading pieces are exposed, which is at least one.
  virtual std::size_t pieces() const = 0;
  /// Returns the bytes that tell the receiver's transport where to read.
  virtual Bytes offer() const = 0;
};

/// The receiver's side of all the steps of one message. Once it has been destroyed, nothing may
/// write to a destination that it was given, except as `allow_writes` says.
class LIBRPC_API DirectRead {
 public:
  virtual ~DirectRead() = default;

  /// Returns the bytes that the sender's transport receives in `DirectTransfers::expose`.
  virtual Bytes request() const = 0;

  /// Called before the first step if the destination is the library's own memory. The transport may
  /// then let the sender write to it. While a write may come, a step must stay `kPending`, and the
  /// transport must keep `hold`, even if this object is destroyed.
  virtual void allow_writes(const BodyHold& /*hold*/) {}
  /// Returns since when a step has been waiting for its sender, or `kNever` if it is not. The
  /// endpoint may then evict the message, as it would one whose datagrams had stopped.
  virtual Time stalled_since() const { return kNever; }

  /// Returns the offered bytes in place, if this process has them mapped. The sender's memory then
  /// stays held until the body is released, which may happen on any thread and after the transport
  /// has been destroyed.
  virtual std::optional<Body> borrow(Bytes /*offer*/, std::size_t /*size*/) { return std::nullopt; }

  /// Starts a step. Any earlier step has finished. The arguments are valid only during the call.
  virtual void start(Bytes offer, std::span<const MemoryPiece> destination, Time now) = 0;
  /// `kDone` promises that every byte of the destination was filled from what the sender exposed.
  virtual DirectState advance(Time now) = 0;
};

/// Memory that a peer can read in place.
struct SharedRegion {
  std::span<std::byte> bytes;
  /// This key accompanies only pieces that are sent to the one peer that may see the memory. It is
  /// finally passed to `Transport::unregister_memory`.
  MemoryKey key = 0;
  /// Keeps the memory mapped. It may be released on any thread, even after the transport has been
  /// destroyed.
  std::shared_ptr<void> mapping;
};

/// A transport's support for direct transfers. As with `Transport`, one thread at a time uses it,
/// and no method blocks or throws. Every `Exposure` and `DirectRead` is destroyed before
/// `Transport::quiesce` is called.
class LIBRPC_API DirectTransfers {
 public:
  virtual ~DirectTransfers() = default;

  /// Returns whether a direct transfer is better than datagrams for a message with these pieces and
  /// this total size. `is_body` means that the receiver may borrow the bytes in place.
  virtual bool suits(const Route& route, std::span<const MemoryPiece> pieces, std::size_t size,
                     bool is_body) = 0;

  /// Creates the receiver's side of a transfer. Returns null if this peer cannot be read from now.
  virtual std::unique_ptr<DirectRead> prepare_read(const Route& route, Time now) = 0;

  /// Lets the peer at `route`, and no other, read as many of the leading pieces as an offer of
  /// `max_offer_bytes` can describe. That limit is at least 128. Returns null on failure.
  virtual std::unique_ptr<Exposure> expose(const Route& route, Bytes request,
                                           std::span<const MemoryPiece> pieces, BodyHold hold,
                                           std::size_t max_offer_bytes, Time now) = 0;

  /// Allocates zeroed memory that a peer can map, or returns nothing if the transport has none.
  virtual std::optional<SharedRegion> allocate_shared(std::size_t /*size*/) { return std::nullopt; }
};

/// A transport that supports direct transfers declares this setting, and supplies its own default.
inline constexpr SettingSpec kDirectTransferSetting{
    .name = "direct_transfer_bytes",
    .type = SettingType::kInteger,
    .help =
        "The size from which a message is read from its sender's memory, on shm, roce and "
        "infiniband; 0 for never",
    .min = 0,
    .max = 1 << 30,
    .unit = "bytes"};

}  // namespace rpc
