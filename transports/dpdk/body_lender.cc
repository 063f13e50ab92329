#include "transports/dpdk/body_lender.h"

#include <limits>
#include <tuple>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "transports/dpdk/dma_mapping.h"

namespace rpc::dpdk {

BodyLender::BodyLender(const Network& network, std::size_t min_bytes)
    : access_(min_bytes > 0 ? network.abilities().body_access : BodyAccess::kNone),
      min_bytes_(access_ != BodyAccess::kNone ? min_bytes
                                              : std::numeric_limits<std::size_t>::max()),
      device_(network.abilities().device) {
  // With a count of one, DPDK frees a body without an atomic instruction and runs this callback.
  unheld_.free_cb = [](void* /*body*/, void* shared) {
    rte_mbuf_ext_refcnt_set(static_cast<rte_mbuf_ext_shared_info*>(shared), 1);
  };
  unheld_.fcb_opaque = &unheld_;
  rte_mbuf_ext_refcnt_set(&unheld_, 1);
  if (access_ != BodyAccess::kDma) return;
  loans_ = std::make_unique<Loans>();
  for (Loan& each : *loans_) {
    each.shared.free_cb = [](void* /*body*/, void* returned) {
      static_cast<std::atomic<bool>*>(returned)->store(true, std::memory_order_release);
    };
    each.shared.fcb_opaque = &each.returned;
  }
}

BodyLender::~BodyLender() {
  if (!reap()) return;
  abandon();
  // The driver writes to its loans when the port is stopped, which may be much later.
  std::ignore = loans_.release();  // NOLINT(bugprone-unused-return-value)
}

bool BodyLender::attach(const TxPacket& packet, rte_mbuf& frame) {
  const bool needs_loan = access_ == BodyAccess::kDma;
  if (needs_loan && (!packet.hold || !packet.hold.key() || next_ - oldest_ == kMaxLoans)) {
    return false;
  }
  rte_mbuf* segment = rte_pktmbuf_alloc(frame.pool);
  if (segment == nullptr) return false;
  rte_mbuf_ext_shared_info* shared = &unheld_;
  if (needs_loan) {
    Loan& taken = loan(next_++);
    taken.returned.store(false, std::memory_order_relaxed);
    taken.hold = packet.hold;
    shared = &taken.shared;
    rte_mbuf_ext_refcnt_set(shared, 1);
  }
  auto* const body = const_cast<std::byte*>(packet.body.data());
  const auto size = static_cast<std::uint16_t>(packet.body.size());
  rte_pktmbuf_attach_extbuf(segment, body, reinterpret_cast<std::uintptr_t>(body), size, shared);
  segment->data_len = size;
  frame.next = segment;
  frame.nb_segs = 2;
  return true;
}

void BodyLender::abandon() {
  for (std::size_t number = oldest_; number != next_; ++number) loan(number).hold = {};
}

std::optional<MemoryKey> BodyLender::register_memory(std::span<std::byte> region) {
  if (access_ != BodyAccess::kDma) return std::nullopt;
  const absl::Status mapped = map_for_dma(device_, region);
  if (mapped.ok()) return reinterpret_cast<MemoryKey>(region.data());
  if (!std::exchange(has_warned_of_mapping_, true)) {
    detail::log(detail::LogLevel::kWarning,
                detail::concat("some large sends are copied: ", mapped.message()));
  }
  return std::nullopt;
}

void BodyLender::unregister_memory(std::span<std::byte> region) const {
  unmap_for_dma(device_, region);
}

}  // namespace rpc::dpdk
