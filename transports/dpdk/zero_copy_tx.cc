#include "transports/dpdk/zero_copy_tx.h"

#include <limits>
#include <tuple>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "transports/dpdk/dma_mapping.h"

namespace rpc::dpdk {

ZeroCopyTx::ZeroCopyTx(const Network& network, std::size_t min_bytes)
    : access_(min_bytes > 0 ? network.properties().body_access : BodyAccess::kNone),
      min_bytes_(access_ != BodyAccess::kNone ? min_bytes
                                              : std::numeric_limits<std::size_t>::max()),
      device_(network.properties().device),
      segments_(network.segment_pool()) {
  if (access_ != BodyAccess::kDma) return;
  buffers_ = std::make_unique<ExternalBuffers>();
  for (ExternalBuffer& each : *buffers_) {
    each.shared.free_cb = [](void* /*body*/, void* is_freed) {
      static_cast<std::atomic<bool>*>(is_freed)->store(true, std::memory_order_release);
    };
    each.shared.fcb_opaque = &each.is_freed;
  }
}

ZeroCopyTx::~ZeroCopyTx() {
  if (!reap()) return;
  release_all();
  // Leaked on purpose: the PMD writes to these when the port stops, which may be much later.
  std::ignore = buffers_.release();  // NOLINT(bugprone-unused-return-value)
}

rte_mbuf* ZeroCopyTx::attach_for_dma(const TxPacket& packet, rte_mempool* pool) {
  if (!packet.hold || !packet.hold.key() || next_ - oldest_ == kMaxInFlight) return nullptr;
  rte_mbuf* const segment = rte_pktmbuf_alloc(pool);
  if (segment == nullptr) return nullptr;
  ExternalBuffer& taken = buffer_at(next_++);
  taken.is_freed.store(false, std::memory_order_relaxed);
  taken.hold = packet.hold;
  rte_mbuf_ext_refcnt_set(&taken.shared, 1);
  auto* const body = const_cast<std::byte*>(packet.body.data());
  const auto size = static_cast<std::uint16_t>(packet.body.size());
  rte_pktmbuf_attach_extbuf(segment, body, reinterpret_cast<std::uintptr_t>(body), size,
                            &taken.shared);
  segment->data_len = size;
  return segment;
}

void ZeroCopyTx::release_all() {
  for (std::size_t number = oldest_; number != next_; ++number) buffer_at(number).hold = {};
}

std::optional<MemoryKey> ZeroCopyTx::register_memory(std::span<std::byte> region) {
  if (access_ != BodyAccess::kDma) return std::nullopt;
  const absl::Status mapped = map_for_dma(device_, region);
  if (mapped.ok()) return reinterpret_cast<MemoryKey>(region.data());
  if (!std::exchange(has_warned_of_mapping_, true)) {
    detail::log(detail::LogLevel::kWarning,
                detail::concat("some large sends are copied: ", mapped.message()));
  }
  return std::nullopt;
}

void ZeroCopyTx::unregister_memory(std::span<std::byte> region) const {
  unmap_for_dma(device_, region);
}

}  // namespace rpc::dpdk
