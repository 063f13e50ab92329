// How a transport can move a large message without datagrams: its receiver reads it straight from
// the sender's memory. Applications do not need this header.
//
// A transfer takes one or more steps. In each, the receiver sends its `DirectRead::request`, the
// sender exposes the next pieces and sends its `Exposure::offer`, and the receiver reads them. The
// endpoint carries both messages reliably, and each may be forged. If anything fails, it sends the
// message in datagrams instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "librpc/body.h"
#include "librpc/transport.h"

namespace rpc {

/// The most that `DirectRead::request` may have.
inline constexpr std::size_t kMaxDirectRequestBytes = 64;

/// Part of a message. It is not empty, and a sender's must not be written to.
struct MemoryPiece {
  std::span<std::byte> bytes;
  /// That of the registered region in which it lies, if there is one.
  std::optional<MemoryKey> key;
};

/// While any transfer is `kPending`, its transport must call `Transport::report_progress` whenever
/// that may have changed.
enum class DirectState : std::uint8_t { kPending, kDone, kFailed };

/// The sender's side of one step. Destroying it takes the peer's access away. The transport keeps
/// the `BodyHold` until that has taken effect.
class LIBRPC_API Exposure {
 public:
  virtual ~Exposure() = default;

  /// `kDone` means that the peer can read, and that the other two methods may be called.
  virtual DirectState advance(Time now) = 0;
  /// How many of the leading pieces it covers; at least one.
  virtual std::size_t pieces() const = 0;
  virtual Bytes offer() const = 0;
};

/// The receiver's side of all the steps of one message. Once it has been destroyed, nothing may
/// write to a destination that it was given.
class LIBRPC_API DirectRead {
 public:
  virtual ~DirectRead() = default;

  virtual Bytes request() const = 0;

  /// The offered bytes where they lie, if this process can see them there. The sender's hold then
  /// lasts until the body is released, which may be on any thread and after the transport has gone.
  virtual std::optional<Body> borrow(Bytes /*offer*/, std::size_t /*size*/) { return std::nullopt; }

  /// Starts a step, after any earlier one is done. The arguments are valid only during the call.
  virtual void start(Bytes offer, std::span<const MemoryPiece> destination, Time now) = 0;
  /// `kDone` promises that every byte of the destination was filled from what the sender exposed.
  virtual DirectState advance(Time now) = 0;
};

/// Memory that a peer can read in place.
struct SharedRegion {
  std::span<std::byte> bytes;
  /// It is given only with pieces that go to the one peer that may see the memory, and at last to
  /// `Transport::unregister_memory`.
  MemoryKey key = 0;
  /// Keeps the memory mapped. It may be dropped on any thread, and after the transport has gone.
  std::shared_ptr<void> mapping;
};

/// The rules of `Transport` apply. Every `Exposure` and `DirectRead` is destroyed before `quiesce`.
class LIBRPC_API DirectTransfers {
 public:
  virtual ~DirectTransfers() = default;

  /// Whether a message of these pieces and this total size is better sent so. `is_body` says that
  /// its receiver may borrow it.
  virtual bool suits(const Route& route, std::span<const MemoryPiece> pieces, std::size_t size,
                     bool is_body) = 0;

  /// Null if it cannot read from this peer now.
  virtual std::unique_ptr<DirectRead> prepare_read(const Route& route, Time now) = 0;

  /// Lets the peer at `route`, and no other, read as many of the leading pieces as it can describe
  /// in `max_offer_bytes`, which is at least 128. Null if it cannot.
  virtual std::unique_ptr<Exposure> expose(const Route& route, Bytes request,
                                           std::span<const MemoryPiece> pieces, BodyHold hold,
                                           std::size_t max_offer_bytes, Time now) = 0;

  /// Zeroed memory, or nothing if peers cannot share any.
  virtual std::optional<SharedRegion> allocate_shared(std::size_t /*size*/) { return std::nullopt; }
};

/// A transport that has direct transfers declares this, and gives its own default.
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
