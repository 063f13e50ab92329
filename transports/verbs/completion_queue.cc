#include "transports/verbs/completion_queue.h"

#include <utility>

namespace rpc::verbs {

bool CompletionQueue::create(const Device& device, std::uint32_t depth, ibv_comp_channel* channel,
                             bool wants_extended) {
  if (device.has_thread_domain()) {
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = depth;
    attributes.cq_context = this;
    attributes.channel = channel;
    attributes.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_SLID;
    // To skip its lock, mlx5 needs the single-threaded flag, and hns the parent domain.
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
    attributes.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    attributes.parent_domain = device.queue_domain();
    if (ibv_cq_ex* const made = ibv_create_cq_ex(device.context(), &attributes)) {
      queue_.reset(ibv_cq_ex_to_cq(made));
      if (wants_extended) extended_ = made;
      return true;
    }
  }
  queue_.reset(ibv_create_cq(device.context(), static_cast<int>(depth), this, channel, 0));
  return queue_ != nullptr;
}

int CompletionQueue::request_notification() {
  return std::exchange(is_armed_, true) ? 0 : ibv_req_notify_cq(queue_.get(), 0);
}

void CompletionQueue::clear_notifications(ibv_comp_channel* channel) {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  while (ibv_get_cq_event(channel, &queue, &owner) == 0) {
    ibv_ack_cq_events(queue, 1);
    static_cast<CompletionQueue*>(owner)->is_armed_ = false;
  }
}

}  // namespace rpc::verbs
