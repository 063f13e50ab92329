// The receiving half of a queue pair: posted buffers and their completions.
#pragma once

#include <absl/status/status.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "librpc/transport.h"
#include "transports/verbs/address.h"
#include "transports/verbs/buffer_ring.h"
#include "transports/verbs/completion_queue.h"

namespace rpc::verbs {

/// Receives complete in the order in which they were posted, so the buffers form a ring. They are
/// reposted in batches, whose work requests are linked once at the start.
class ReceiveQueue {
 public:
  /// Each buffer starts with room for the GRH, whether the packet had one or not.
  static constexpr std::uint32_t kHeaderBytes = sizeof(ibv_grh);
  static constexpr std::uint32_t kMaxBurst = 64;
  /// The number of buffers is a multiple of this.
  static constexpr std::uint32_t kRepostBatch = 32;

  /// How many packets are sure to find a buffer while a burst is being handled.
  static std::uint32_t capacity(std::uint32_t depth) { return depth - kRepostBatch - kMaxBurst; }

  /// Posts every buffer.
  ReceiveQueue(ibv_qp* pair, CompletionQueue& completions, const BufferRing& buffers,
               const Identity& self, bool reports_ecn, TransportCounters& counters);
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;

  /// Releases the previous burst, and returns the next.
  Transport::Burst receive();

  /// Releases the previous burst, and returns whether `receive` has completions to process.
  bool has_completions() {
    poll();
    return polled_ != 0;
  }

  /// `packet` must be from the current burst.
  Peer sender_of(const RxPacket& packet) const;

  /// After an error the queue is unusable.
  const absl::Status& status() const { return status_; }

 private:
  void poll();
  void repost();

  ibv_qp* pair_;
  CompletionQueue& completion_queue_;
  BufferRing buffers_;
  Identity self_;
  TransportCounters& counters_;
  /// A packet is ECN-marked if its header has all the bits of `ecn_mask_` at `ecn_offset_`.
  std::size_t ecn_offset_;
  unsigned ecn_mask_;

  std::vector<ibv_recv_wr> requests_;
  std::vector<ibv_sge> segments_;
  /// The first buffer that is waiting to be reposted, and how many are.
  std::uint32_t first_unposted_ = 0;
  std::uint32_t unposted_;

  /// Completions that `receive` has yet to return.
  std::uint32_t polled_ = 0;
  std::array<ibv_wc, kMaxBurst> completions_{};
  std::array<RxPacket, kMaxBurst> packets_{};
  absl::Status status_;
};

}  // namespace rpc::verbs
