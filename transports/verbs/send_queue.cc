#include "transports/verbs/send_queue.h"

#include "lib/base/bytes.h"
#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

ibv_sge segment_of(const std::byte* data, std::size_t size, std::uint32_t lkey) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(size), lkey};
}

}  // namespace

SendQueue::SendQueue(ibv_qp* pair, ibv_qp_ex* extended, CompletionQueue& completions,
                     const BufferRing& buffers, const Limits& limits, TransportCounters& counters)
    : pair_(pair),
      extended_(extended),
      completion_queue_(completions),
      buffers_(buffers),
      limits_(limits),
      counters_(counters),
      holds_(buffers.count) {
  for (std::size_t index = 0; index < kMaxBatch; ++index) {
    ibv_send_wr& request = requests_[index];
    request.next = index + 1 < kMaxBatch ? &requests_[index + 1] : nullptr;
    request.sg_list = segments_[index].data();
    request.opcode = IBV_WR_SEND;
    request.wr.ud.remote_qkey = limits.qkey;
  }
}

void SendQueue::describe_buffered(const TxPacket& packet, ibv_send_wr& request) {
  const std::size_t entry = (posted_ + batched_) % buffers_.count;
  std::byte* const buffer = buffers_.buffer(entry);
  std::byte* const after_head = detail::copy_bytes(packet.head, buffer);
  // The head must not be empty, since some devices take a segment length of 0 to mean 2 GiB.
  const bool may_zero_copy =
      packet.zero_copy && !packet.head.empty() && packet.body.size() >= limits_.zero_copy_bytes;
  if (const std::optional<MemoryKey> key = may_zero_copy ? packet.hold.key() : std::nullopt) {
    const std::uint32_t body_lkey = region_of(*key)->lkey;
    request.send_flags = 0;
    request.num_sge = 2;
    request.sg_list[0] = segment_of(buffer, packet.head.size(), buffers_.lkey);
    request.sg_list[1] = segment_of(packet.body.data(), packet.body.size(), body_lkey);
    holds_[entry] = packet.hold;
    held_ = posted_ + batched_ + 1;
    ++counters_.zero_copy_sends;
    return;
  }
  detail::copy_bytes(packet.body, after_head);
  request.send_flags = packet.size() <= limits_.inline_bytes ? IBV_SEND_INLINE : 0;
  request.num_sge = 1;
  request.sg_list[0] = segment_of(buffer, packet.size(), buffers_.lkey);
}

void SendQueue::post() {
  if (batched_ == 0) return;
  ibv_send_wr& last = requests_[batched_ - 1];
  posted_ += std::exchange(batched_, 0);
  // A zero-copy send is signalled at once, or its body would stay held while the endpoint is idle.
  if (posted_ - signalled_ >= signal_interval(buffers_.count) || held_ > signalled_) {
    last.send_flags |= IBV_SEND_SIGNALED;
    last.wr_id = posted_;
    signalled_ = posted_;
  }
  last_destination_ = last.wr;
  const int error = extended_ != nullptr ? post_extended(last) : post_list(last);
  if (error != 0) status_.Update(net::system_error(error, "cannot post a send"));
}

inline int SendQueue::post_list(ibv_send_wr& last) {
  ibv_send_wr* const rest = std::exchange(last.next, nullptr);
  ibv_send_wr* bad_request = nullptr;
  const int error = ibv_post_send(pair_, requests_.data(), &bad_request);
  last.next = rest;
  return error;
}

inline int SendQueue::post_extended(const ibv_send_wr& last) {
  ibv_qp_ex* const pair = extended_;
  ibv_wr_start(pair);
  // Only the last send of a batch can be signalled, so no other `wr_id` is ever read.
  pair->wr_id = last.wr_id;
  for (const ibv_send_wr* request = requests_.data(); request <= &last; ++request) {
    pair->wr_flags = request->send_flags;
    ibv_wr_send(pair);
    ibv_wr_set_ud_addr(pair, request->wr.ud.ah, request->wr.ud.remote_qpn, limits_.qkey);
    const ibv_sge* const segments = request->sg_list;
    if ((request->send_flags & IBV_SEND_INLINE) != 0) {
      ibv_wr_set_inline_data(pair, reinterpret_cast<void*>(segments->addr), segments->length);
    } else {
      ibv_wr_set_sge_list(pair, request->num_sge, segments);
    }
  }
  return ibv_wr_complete(pair);
}

void SendQueue::signal_all() {
  if (signalled_ == posted_ || !status_.ok()) return;
  ibv_send_wr& request = requests_[batched_++];
  request.wr = last_destination_;
  request.num_sge = 0;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr_id = signalled_ = posted_ + 1;
  post();
}

void SendQueue::reap() {
  std::array<ibv_wc, 16> completions;
  const int count = completion_queue_.poll<false>(completions);
  if (count < 0) status_.Update(absl::InternalError("cannot poll for send completions"));
  for (int index = 0; index < count && status_.ok(); ++index) {
    const ibv_wc& completion = completions[index];
    if (completion.status == IBV_WC_SUCCESS) {
      complete_through(completion.wr_id);
    } else {
      status_ = absl::InternalError(
          detail::concat("a send failed: ", ibv_wc_status_str(completion.status)));
    }
  }
}

void SendQueue::complete_through(std::uint64_t end) {
  for (std::uint64_t send = completed_; send < std::min(end, held_); ++send) {
    holds_[send % buffers_.count] = {};
  }
  completed_ = end;
}

}  // namespace rpc::verbs
