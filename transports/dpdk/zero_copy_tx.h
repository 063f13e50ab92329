// Sends large bodies without a copy, by chaining them to their frames as a second segment.
#pragma once

#include <rte_mbuf.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "librpc/transport.h"
#include "transports/dpdk/body_segments.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class ZeroCopyTx {
 public:
  /// Smaller bodies than `min_bytes` are copied. A value of 0 turns zero-copy off.
  ZeroCopyTx(const Network& network, std::size_t min_bytes);
  ZeroCopyTx(const ZeroCopyTx&) = delete;
  ZeroCopyTx& operator=(const ZeroCopyTx&) = delete;
  ~ZeroCopyTx();

  BodyAccess access() const { return access_; }

  /// Chains the body of `packet` to `frame`. Returns false if the caller must copy it instead.
  bool try_attach(const TxPacket& packet, rte_mbuf& frame) {
    if (!packet.zero_copy || packet.body.size() < min_bytes_) return false;
    frame.next = access_ == BodyAccess::kDma ? attach_for_dma(packet, frame.pool)
                                             : segments_.point_at(packet.body);
    if (frame.next == nullptr) return false;
    frame.nb_segs = 2;
    return true;
  }

  /// Releases the bodies that the PMD has freed. Returns whether any are still in flight.
  bool reap() {
    for (; oldest_ != next_ && buffer_at(oldest_).is_freed.load(std::memory_order_acquire);
         ++oldest_) {
      buffer_at(oldest_).hold = {};
    }
    return has_in_flight();
  }
  bool has_in_flight() const { return oldest_ != next_; }

  /// Releases the bodies that are still in flight. Use it only if the device has stopped sending.
  void release_all();

  std::optional<MemoryKey> register_memory(std::span<std::byte> region);
  void unregister_memory(std::span<std::byte> region) const;

 private:
  /// More than a transmit queue holds at two descriptors a frame. Beyond it, bodies are copied.
  static constexpr std::size_t kMaxInFlight = 1024;

  struct ExternalBuffer {
    rte_mbuf_ext_shared_info shared{};
    /// Set by the thread that frees the mbuf, which on a shared queue may be another endpoint's.
    std::atomic<bool> is_freed = false;
    BodyHold hold;
  };
  using ExternalBuffers = std::array<ExternalBuffer, kMaxInFlight>;

  ExternalBuffer& buffer_at(std::size_t number) const { return (*buffers_)[number % kMaxInFlight]; }
  /// Returns an mbuf with the body as its external buffer, or null.
  rte_mbuf* attach_for_dma(const TxPacket& packet, rte_mempool* pool);

  const BodyAccess access_;
  const std::size_t min_bytes_;
  rte_device* const device_;
  std::unique_ptr<ExternalBuffers> buffers_;
  std::size_t oldest_ = 0;
  std::size_t next_ = 0;
  bool has_warned_of_mapping_ = false;
  BodySegments segments_;
};

}  // namespace rpc::dpdk
