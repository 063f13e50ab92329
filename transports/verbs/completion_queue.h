// A completion queue, polled through the extended calls or through `ibv_poll_cq`.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>

#include "transports/verbs/device.h"

namespace rpc::verbs {

class CompletionQueue {
 public:
  CompletionQueue() = default;
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;

  /// Returns false and sets errno on failure. Extended polling is used only if the provider has it.
  bool create(const Device& device, std::uint32_t depth, ibv_comp_channel* channel,
              bool wants_extended);

  ibv_cq* get() const { return queue_.get(); }
  bool is_extended() const { return extended_ != nullptr; }

  /// As `ibv_poll_cq`, but fills in only `wr_id` and `status`, and for a successful receive
  /// `byte_len`, `src_qp`, `wc_flags` and `slid`. `space` must not be empty.
  template <bool kReceives>
  int poll(std::span<ibv_wc> space) {
    if (extended_ == nullptr) {
      return ibv_poll_cq(queue_.get(), static_cast<int>(space.size()), space.data());
    }
    ibv_poll_cq_attr attributes{};
    int error = ibv_start_poll(extended_, &attributes);
    if (error != 0) return error == ENOENT ? 0 : -1;
    ibv_wc* next = space.data();
    do {
      read<kReceives>(*next++);
    } while (next != space.data() + space.size() && (error = ibv_next_poll(extended_)) == 0);
    ibv_end_poll(extended_);
    return error == 0 || error == ENOENT ? static_cast<int>(next - space.data()) : -1;
  }

  /// Asks for an event on the channel at the next completion. Returns an errno, or 0.
  int request_notification();
  /// Acknowledges every pending event on `channel`, whichever completion queue raised it.
  static void clear_notifications(ibv_comp_channel* channel);

 private:
  template <bool kReceives>
  void read(ibv_wc& completion) {
    completion.wr_id = extended_->wr_id;
    completion.status = extended_->status;
    if (!kReceives || completion.status != IBV_WC_SUCCESS) return;
    completion.byte_len = ibv_wc_read_byte_len(extended_);
    completion.src_qp = ibv_wc_read_src_qp(extended_);
    completion.wc_flags = ibv_wc_read_wc_flags(extended_);
    completion.slid = static_cast<std::uint16_t>(ibv_wc_read_slid(extended_));
  }

  Owned<ibv_cq> queue_;
  /// `queue_` as an extended completion queue, or null if `ibv_poll_cq` is used.
  ibv_cq_ex* extended_ = nullptr;
  bool is_armed_ = false;
};

}  // namespace rpc::verbs
