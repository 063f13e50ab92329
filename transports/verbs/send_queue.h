// The sending half of a queue pair: work requests, their buffers and their completions.
#pragma once

#include <absl/status/status.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "librpc/transport.h"
#include "transports/verbs/buffer_ring.h"
#include "transports/verbs/completion_queue.h"

namespace rpc::verbs {

/// Sends are numbered from 0. Few are signalled, and a completion covers all earlier sends. Until
/// it is polled, those keep their queue entries, their buffers and their holds on bodies.
class SendQueue {
 public:
  /// The most work requests that one doorbell posts.
  static constexpr std::size_t kMaxBatch = 64;

  struct Limits {
    std::uint32_t inline_bytes = 0;
    std::uint32_t zero_copy_bytes = 0;
    std::uint32_t qkey = 0;
  };

  static std::uint32_t signal_interval(std::uint32_t depth) { return std::min(64U, depth / 4); }

  /// `extended` is the same queue pair if it takes the `ibv_wr_*` calls, and otherwise null.
  SendQueue(ibv_qp* pair, ibv_qp_ex* extended, CompletionQueue& completions,
            const BufferRing& buffers, const Limits& limits, TransportCounters& counters);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;

  /// Returns how many packets the next batch can have. Reaps completions if room is short.
  std::size_t make_room(std::size_t wanted) {
    if (free_entries() < wanted) reap();
    return std::min({wanted, free_entries(), kMaxBatch});
  }

  /// Adds a packet to the batch. Its bytes must stay valid until `post`.
  void add(const TxPacket& packet, ibv_ah* handle, std::uint32_t qp_number) {
    ibv_send_wr& request = requests_[batched_];
    request.wr.ud.ah = handle;
    request.wr.ud.remote_qpn = qp_number;
    if (packet.body.empty() && packet.head.size() <= limits_.inline_bytes) {
      request.send_flags = IBV_SEND_INLINE;
      request.num_sge = 1;
      request.sg_list->addr = reinterpret_cast<std::uintptr_t>(packet.head.data());
      request.sg_list->length = static_cast<std::uint32_t>(packet.head.size());
    } else {
      describe_buffered(packet, request);
    }
    ++batched_;
  }

  /// Posts the batch, with one doorbell.
  void post();

  bool awaits_completion() const { return completed_ < signalled_; }
  bool holds_bodies() const { return completed_ < held_; }
  void reap();

  /// Ensures that a completion will cover every send, by posting an empty signalled one if needed.
  void signal_all();

  std::uint64_t posted() const { return posted_; }
  std::uint64_t completed() const { return completed_; }

  /// After an error the queue is unusable.
  const absl::Status& status() const { return status_; }

 private:
  /// One entry is reserved for `signal_all`.
  std::size_t free_entries() const {
    const std::uint64_t taken = posted_ - completed_ + 1;
    return taken < buffers_.count ? buffers_.count - taken : 0;
  }

  void describe_buffered(const TxPacket& packet, ibv_send_wr& request);
  /// Each posts the batch that ends at `last`, and returns an errno or 0.
  int post_list(ibv_send_wr& last);
  int post_extended(const ibv_send_wr& last);
  void complete_through(std::uint64_t end);

  ibv_qp* pair_;
  ibv_qp_ex* extended_;
  CompletionQueue& completion_queue_;
  BufferRing buffers_;
  Limits limits_;
  TransportCounters& counters_;

  std::uint64_t posted_ = 0;
  /// The number of sends up to and including the last signalled one.
  std::uint64_t signalled_ = 0;
  std::uint64_t completed_ = 0;
  /// The number of sends up to and including the last that holds a body.
  std::uint64_t held_ = 0;
  std::vector<BodyHold> holds_;

  std::size_t batched_ = 0;
  /// Linked once, at construction. `post_list` cuts the chain temporarily at the end of the batch.
  std::array<ibv_send_wr, kMaxBatch> requests_{};
  std::array<std::array<ibv_sge, 2>, kMaxBatch> segments_{};
  decltype(ibv_send_wr::wr) last_destination_{};
  absl::Status status_;
};

}  // namespace rpc::verbs
