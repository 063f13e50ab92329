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

/// Sends are numbered from 0. Few of them ask for a completion, which stands for all before it;
/// until that is polled, they keep their places in the queue, their buffers and their holds.
class SendQueue {
 public:
  /// The most that one doorbell posts.
  static constexpr std::size_t kMaxList = 64;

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

  /// How many packets the next list can have. It reaps if there is less room than `wanted`.
  std::size_t make_room(std::size_t wanted) {
    if (free_places() < wanted) reap();
    return std::min({wanted, free_places(), kMaxList});
  }

  /// Adds to the list. The packet's bytes must stay valid until `post`.
  void add(const TxPacket& packet, ibv_ah* handle, std::uint32_t qp_number) {
    ibv_send_wr& request = requests_[listed_];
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
    ++listed_;
  }

  /// Hands the list to the device, with one doorbell.
  void post();

  bool awaits_completion() const { return completed_ < signalled_; }
  bool holds_bodies() const { return completed_ < held_; }
  void reap();

  /// Makes sure that a completion will come for every send, by adding an empty one if need be.
  void signal_all();

  std::uint64_t posted() const { return posted_; }
  std::uint64_t completed() const { return completed_; }

  /// After an error the queue is of no more use.
  const absl::Status& status() const { return status_; }

 private:
  /// One place is kept for `signal_all`.
  std::size_t free_places() const {
    const std::uint64_t taken = posted_ - completed_ + 1;
    return taken < buffers_.count ? buffers_.count - taken : 0;
  }

  void describe_buffered(const TxPacket& packet, ibv_send_wr& request);
  /// Each posts the list that ends at `last`, and returns an errno or 0.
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
  /// The sends up to and including the last that asked for a completion.
  std::uint64_t signalled_ = 0;
  std::uint64_t completed_ = 0;
  /// The sends up to and including the last that has a hold.
  std::uint64_t held_ = 0;
  std::vector<BodyHold> holds_;

  std::size_t listed_ = 0;
  /// Linked once. `post_list` cuts the chain for the length of its call.
  std::array<ibv_send_wr, kMaxList> requests_{};
  std::array<std::array<ibv_sge, 2>, kMaxList> segments_{};
  decltype(ibv_send_wr::wr) last_destination_{};
  absl::Status status_;
};

}  // namespace rpc::verbs
