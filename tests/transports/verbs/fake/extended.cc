// The `ibv_wr_*` calls and extended polling, over the same queues as the plain calls.
#include <utility>

#include "tests/transports/verbs/fake/model.h"

namespace fake_verbs {
namespace {

SendBuilder& builder_of(ibv_qp_ex* pair) { return *static_cast<SendBuilder*>(pair); }
CompletionQueue& queue_of(ibv_cq_ex* queue) { return *static_cast<CompletionQueue*>(queue); }

void wr_start(ibv_qp_ex* pair) {
  const std::lock_guard lock(world().mutex);
  require(!std::exchange(builder_of(pair).is_started, true), "a list was started twice");
}

void wr_send(ibv_qp_ex* pair) {
  ibv_send_wr& request = builder_of(pair).sends.emplace_back().request;
  request.wr_id = pair->wr_id;
  request.opcode = IBV_WR_SEND;
  // The setter decides whether data is inline.
  request.send_flags = pair->wr_flags & ~IBV_SEND_INLINE;
  request.num_sge = -1;
}

void wr_set_ud_addr(ibv_qp_ex* pair, ibv_ah* handle, std::uint32_t number, std::uint32_t qkey) {
  builder_of(pair).sends.back().request.wr.ud = {handle, number, qkey};
}

void wr_set_inline_data(ibv_qp_ex* pair, void* data, std::size_t length) {
  Send& send = builder_of(pair).sends.back();
  send.bytes.assign(static_cast<const char*>(data), length);
  send.request.send_flags |= IBV_SEND_INLINE;
  send.request.num_sge = 1;
}

void wr_set_sge_list(ibv_qp_ex* pair, std::size_t count, const ibv_sge* segments) {
  Send& send = builder_of(pair).sends.back();
  send.segments.assign(segments, segments + count);
  send.request.num_sge = static_cast<int>(count);
  if (own(builder_of(pair).pair->context).spec().provider != Provider::kSoftRoce) return;
  for (ibv_sge& segment : send.segments) segment.length = segments->length;
}

int wr_complete(ibv_qp_ex* pair) {
  const std::lock_guard lock(world().mutex);
  SendBuilder& builder = builder_of(pair);
  require(std::exchange(builder.is_started, false), "a list was never started");
  std::vector<Send> sends = std::exchange(builder.sends, {});
  ibv_send_wr* first = nullptr;
  ibv_send_wr** link = &first;
  for (Send& send : sends) {
    if (!require(send.request.num_sge >= 0, "a send was given no data")) return EINVAL;
    if ((send.request.send_flags & IBV_SEND_INLINE) != 0) {
      send.segments = {{reinterpret_cast<std::uintptr_t>(send.bytes.data()),
                        static_cast<std::uint32_t>(send.bytes.size()), 0}};
    }
    send.request.sg_list = send.segments.data();
    *std::exchange(link, &send.request.next) = &send.request;
  }
  ibv_send_wr* refused = nullptr;
  return post_sends(*builder.pair, first, &refused);
}

int advance(CompletionQueue& queue) {
  ibv_wc completion{};
  const int count = take_completions(queue, 1, &completion);
  if (count < 0) return EIO;
  if (count == 0) return own(queue.context).spec().provider == Provider::kHns ? -1 : ENOENT;
  queue.current = completion;
  queue.wr_id = completion.wr_id;
  queue.status = completion.status;
  return 0;
}

int start_poll(ibv_cq_ex* from, ibv_poll_cq_attr* /*attributes*/) {
  const std::lock_guard lock(world().mutex);
  CompletionQueue& queue = queue_of(from);
  require(!queue.current, "a poll was not ended");
  if (!queue.is_single_threaded) ++world().script.counts.locks;
  return advance(queue);
}

int next_poll(ibv_cq_ex* from) {
  const std::lock_guard lock(world().mutex);
  require(queue_of(from).current.has_value(), "a poll was not started");
  return advance(queue_of(from));
}

void end_poll(ibv_cq_ex* from) {
  const std::lock_guard lock(world().mutex);
  require(std::exchange(queue_of(from).current, {}).has_value(), "a poll was not started");
}

template <auto kField>
std::uint32_t read_field(ibv_cq_ex* from) {
  return queue_of(from).current.value().*kField;
}

}  // namespace

// As in the providers, a field that was not asked for has no function.
void set_extended_calls(CompletionQueue& queue, std::uint64_t fields) {
  queue.start_poll = start_poll;
  queue.next_poll = next_poll;
  queue.end_poll = end_poll;
  queue.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  if ((fields & IBV_WC_EX_WITH_BYTE_LEN) != 0) queue.read_byte_len = read_field<&ibv_wc::byte_len>;
  if ((fields & IBV_WC_EX_WITH_SRC_QP) != 0) queue.read_src_qp = read_field<&ibv_wc::src_qp>;
  if ((fields & IBV_WC_EX_WITH_SLID) != 0) queue.read_slid = read_field<&ibv_wc::slid>;
}

void set_extended_calls(SendBuilder& builder) {
  builder.wr_start = wr_start;
  builder.wr_send = wr_send;
  builder.wr_set_ud_addr = wr_set_ud_addr;
  builder.wr_set_inline_data = wr_set_inline_data;
  builder.wr_set_sge_list = wr_set_sge_list;
  builder.wr_complete = wr_complete;
}

}  // namespace fake_verbs
