#include "transports/verbs/reliable_queue_pair.h"

#include <algorithm>
#include <array>

namespace rpc::verbs {
namespace {

// A READ fails after seven tries of at least 4.096 us * 2^14, or 67 ms, without progress.
constexpr std::uint8_t kAckTimeoutExponent = 14;
// The field allows 7, but Soft-RoCE takes that to mean no limit.
constexpr std::uint8_t kRetries = 6;

}  // namespace

bool ReliableQueuePair::create(unsigned access) {
  const ReliablePort& port = context_.port;
  if (!completions_.emplace().create(*port.device, kSendQueueDepth, port.channel, false)) {
    return false;
  }
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = completions_->get();
  attributes.cap.max_send_wr = kSendQueueDepth;
  // Nothing is ever received, but some devices refuse a receive queue of size 0.
  attributes.cap.max_recv_wr = attributes.cap.max_recv_sge = attributes.cap.max_send_sge = 1;
  attributes.qp_type = IBV_QPT_RC;
  pair_.reset(ibv_create_qp(port.device->queue_domain(), &attributes));
  access_ = access;
  return is_open() && initialize();
}

bool ReliableQueuePair::modify_state(ibv_qp_state state, ibv_qp_attr attributes, int fields) {
  attributes.qp_state = state;
  return ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | fields) == 0;
}

bool ReliableQueuePair::initialize() {
  ibv_qp_attr attributes{};
  attributes.pkey_index = context_.port.pkey_index;
  attributes.port_num = context_.port.path.port_num;
  attributes.qp_access_flags = access_;
  return modify_state(IBV_QPS_INIT, attributes,
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

bool ReliableQueuePair::connect(const Remote& remote) {
  if (pair_->state != IBV_QPS_INIT && !(modify_state(IBV_QPS_RESET) && initialize())) return false;
  ibv_qp_attr attributes{};
  attributes.ah_attr = path_to(peer_, context_.port.path);
  attributes.path_mtu = remote.mtu;
  attributes.dest_qp_num = remote.qp_number;
  // Requests go only one way, so one PSN serves both ends.
  attributes.rq_psn = attributes.sq_psn = remote.first_psn;
  attributes.max_dest_rd_atomic = attributes.max_rd_atomic = remote.max_reads;
  attributes.timeout = kAckTimeoutExponent;
  attributes.retry_cnt = kRetries;
  return modify_state(IBV_QPS_RTR, attributes,
                      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
         modify_state(IBV_QPS_RTS, attributes,
                      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT);
}

std::uint64_t ReliableQueuePair::enqueue(const ibv_send_wr& request, const ibv_sge& segment) {
  if (!is_busy()) {
    context_.busy.push_back(*this);
    note_activity();
  }
  work_.push_back({request, segment});
  return completed_ + work_.size();
}

void ReliableQueuePair::flush() {
  for (; posted_ < std::min<std::size_t>(work_.size(), kSendQueueDepth); ++posted_) {
    auto& [request, segment] = work_[posted_];
    request.send_flags = IBV_SEND_SIGNALED;
    request.sg_list = &segment;
    request.num_sge = segment.length != 0 ? 1 : 0;
    ibv_send_wr* bad_request = nullptr;
    if (ibv_post_send(pair_.get(), &request, &bad_request) != 0) return close();
    // Providers identify a window by its `rkey` field, which the caller must update after a bind.
    if (request.opcode == IBV_WR_BIND_MW) request.bind_mw.mw->rkey = request.bind_mw.rkey;
  }
}

void ReliableQueuePair::poll() {
  // Polls every completion at once, since any left in the queue would raise no notification.
  std::array<ibv_wc, kSendQueueDepth> completions;
  const int count = completions_->poll<false>(completions);
  if (count == 0) return;
  if (count < 0) return close();
  for (const ibv_wc& completion : std::span(completions).first(count)) {
    if (completion.status != IBV_WC_SUCCESS) return close();
    work_.pop_front();
    --posted_;
    ++completed_;
  }
  note_activity();
  context_.report_progress();
  if (!is_busy()) return unlink();
  flush();
}

void ReliableQueuePair::request_notification() {
  if (completions_->request_notification() != 0) close();
}

void ReliableQueuePair::stop() {
  if (is_open()) modify_state(IBV_QPS_ERR);
}

void ReliableQueuePair::close() {
  if (is_open()) context_.report_progress();
  pair_.reset();
  completions_.reset();
  work_.clear();
  posted_ = 0;
  unlink();
}

}  // namespace rpc::verbs
