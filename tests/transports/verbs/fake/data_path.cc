// Posting, delivering and polling.
#include <arpa/inet.h>
#include <netinet/ip.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "tests/transports/verbs/fake/model.h"

namespace fake_verbs {
namespace {

// Fills whatever the manual leaves undefined. It also looks like an ECN mark.
constexpr int kGarbage = 0xff;

void complete(ibv_cq* to, const CompletionQueue::Entry& entry) {
  CompletionQueue& queue = own(to);
  if (!require(std::ssize(queue.entries) < queue.cqe, "a completion queue overran")) return;
  queue.entries.push_back(entry);
  if (!std::exchange(queue.is_armed, false)) return;
  static_cast<Channel*>(queue.channel)->events.push_back(to);
  add_event(queue.channel->fd);
}

ibv_wc completion_of(std::uint64_t id, ibv_wc_status status) {
  ibv_wc completion;
  std::memset(&completion, kGarbage, sizeof(completion));
  completion.wr_id = id;
  completion.status = status;
  return completion;
}

std::string gather(std::span<const ibv_sge> segments) {
  std::string bytes;
  for (const ibv_sge& segment : segments) {
    bytes.append(reinterpret_cast<const char*>(segment.addr), segment.length);
  }
  return bytes;
}

void require_unchanged(const Send& send) {
  require(send.segments.empty() || send.request.opcode != IBV_WR_SEND ||
              gather(send.segments) == send.bytes,
          "a send's memory changed before its completion was polled");
}

bool reaches(const QueuePair& from, const Send& send, const QueuePair& to) {
  return to.qp_type == IBV_QPT_UD &&
         has_path(from, static_cast<AddressHandle*>(send.request.wr.ud.ah)->attributes, to) &&
         send.request.wr.ud.remote_qkey == to.qkey &&
         send.bytes.size() <= 128U << from.port().active_mtu;
}

void write_network_header(char* space, const ibv_ah_attr& path, const Gid& source) {
  std::memset(space, kGarbage, sizeof(ibv_grh));
  if (path.is_global == 0) return;
  std::uint8_t traffic_class = path.grh.traffic_class;
  if (world().script.marks_congestion && IPTOS_ECN(traffic_class) != 0)
    traffic_class |= IPTOS_ECN_CE;
  const RawGid source_gid = parse_gid(source.address);
  if (source.type == IBV_GID_TYPE_ROCE_V2 && source.address.find(':') == std::string::npos) {
    ip header{};
    header.ip_v = 4;
    header.ip_hl = 5;
    header.ip_tos = traffic_class;
    std::memcpy(&header.ip_src, &source_gid[12], 4);
    std::memcpy(&header.ip_dst, &path.grh.dgid.raw[12], 4);
    std::memcpy(space + sizeof(ibv_grh) - sizeof(header), &header, sizeof(header));
    return;
  }
  ibv_grh header{};
  header.version_tclass_flow = htonl(6U << 28 | unsigned{traffic_class} << 20);
  std::ranges::copy(source_gid, header.sgid.raw);
  header.dgid = path.grh.dgid;
  std::memcpy(space, &header, sizeof(header));
}

// Whatever does not match is lost without a word, as on a real fabric.
void deliver(const QueuePair& from, const Send& send) {
  const ibv_ah_attr& path = static_cast<AddressHandle*>(send.request.wr.ud.ah)->attributes;
  const auto source = std::ranges::find(from.port().gids, path.grh.sgid_index, &Gid::index);
  const auto found = world().pairs.find(send.request.wr.ud.remote_qpn);
  if (source == from.port().gids.end() || found == world().pairs.end()) return;
  QueuePair& to = *found->second;
  if (to.receives.empty() || !reaches(from, send, to)) return;

  const Receive receive = to.receives.front();
  to.receives.pop_front();
  const std::size_t length = sizeof(ibv_grh) + send.bytes.size();
  if (length > receive.segment.length) {
    complete(to.recv_cq, {completion_of(receive.id, IBV_WC_LOC_LEN_ERR), nullptr, 0});
    return enter_error_state(to);
  }
  if (!require(is_registered(to, receive.segment, IBV_ACCESS_LOCAL_WRITE),
               "a receive buffer is not registered"))
    return;
  auto* buffer = reinterpret_cast<char*>(receive.segment.addr);
  write_network_header(buffer, path, *source);
  send.bytes.copy(buffer + sizeof(ibv_grh), send.bytes.size());
  ibv_wc completion = completion_of(receive.id, IBV_WC_SUCCESS);
  completion.opcode = IBV_WC_RECV;
  completion.byte_len = static_cast<std::uint32_t>(length);
  completion.src_qp = from.qp_num;
  completion.wc_flags = path.is_global != 0 ? IBV_WC_GRH : 0;
  if (from.port().is_infiniband) completion.slid = from.port().lid;
  complete(to.recv_cq, {completion, nullptr, 0});
}

ibv_wc_status execute_datagram(const QueuePair& pair, const Send& send) {
  const ibv_wc_status status = std::exchange(world().script.next_send_status, IBV_WC_SUCCESS);
  if (status != IBV_WC_SUCCESS) return status;
  require_unchanged(send);
  if (world().handles.contains(send.request.wr.ud.ah)) deliver(pair, send);
  return status;
}

bool is_valid(const QueuePair& pair, const ibv_send_wr& request) {
  const std::span<const ibv_sge> segments(request.sg_list, request.num_sge);
  const auto is_readable = [&](const ibv_sge& segment) { return is_registered(pair, segment); };
  if (!require(pair.state >= IBV_QPS_RTS, "a send was posted too early") ||
      !require(pair.sends.size() < pair.limits.max_send_wr, "the send queue overflowed") ||
      !require(segments.size() <= pair.limits.max_send_sge, "a send has too many segments") ||
      !require(std::ranges::count(segments, 0U, &ibv_sge::length) == 0, "an empty segment")) {
    return false;
  }
  if (pair.qp_type == IBV_QPT_RC) return is_valid_on_reliable(pair, request);
  return require(request.opcode == IBV_WR_SEND, "a bad opcode") &&
         require(world().handles.contains(request.wr.ud.ah) &&
                     request.wr.ud.ah->pd == pair.protection(),
                 "a send has no live address handle") &&
         ((request.send_flags & IBV_SEND_INLINE) != 0
              ? require(gather(segments).size() <= pair.limits.max_inline_data, "too much inline")
              : require(std::ranges::all_of(segments, is_readable), "a send is not registered"));
}

int post_send(ibv_qp* to, ibv_send_wr* request, ibv_send_wr** refused) {
  const std::lock_guard lock(world().mutex);
  return post_sends(*static_cast<QueuePair*>(to), request, refused);
}

int post_recv(ibv_qp* to, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const std::lock_guard lock(world().mutex);
  auto& pair = *static_cast<QueuePair*>(to);
  ++world().script.counts.receive_posts;
  *refused = request;
  if (const int error = injected_error("ibv_post_recv")) return error;
  // A receive keeps its place until its completion is polled.
  const std::size_t unpolled = own(pair.recv_cq).entries.size();
  for (; request != nullptr; request = request->next) {
    *refused = request;
    if (!require(pair.state != IBV_QPS_RESET && request->num_sge == 1, "a bad receive") ||
        !require(pair.receives.size() + unpolled < pair.limits.max_recv_wr,
                 "the receive queue overflowed")) {
      return EINVAL;
    }
    pair.receives.push_back({request->wr_id, *request->sg_list});
  }
  if (pair.state == IBV_QPS_ERR) enter_error_state(pair);
  return 0;
}

int poll_cq(ibv_cq* from, int room, ibv_wc* completions) {
  const std::lock_guard lock(world().mutex);
  // Of these calls, only those of hns heed the domain.
  if (own(from).parent == nullptr || own(from->context).spec().provider != Provider::kHns) {
    ++world().script.counts.locks;
  }
  return take_completions(own(from), room, completions);
}

int req_notify_cq(ibv_cq* queue, int /*solicited_only*/) {
  const std::lock_guard lock(world().mutex);
  if (const int error = injected_error("ibv_req_notify_cq")) return error;
  own(queue).is_armed = queue->channel != nullptr;
  return 0;
}

}  // namespace

bool is_registered(const QueuePair& pair, const ibv_sge& segment, unsigned access) {
  const auto found = world().regions.find(segment.lkey);
  if (found == world().regions.end()) return false;
  const Region& region = *found->second;
  const auto start = reinterpret_cast<std::uintptr_t>(region.addr);
  return region.pd == pair.protection() && (region.access & access) == access &&
         segment.addr >= start && segment.addr + segment.length <= start + region.length;
}

bool has_path(const QueuePair& from, const ibv_ah_attr& path, const QueuePair& to) {
  if (to.state != IBV_QPS_RTS && to.state != IBV_QPS_RTR) return false;
  const Port& here = from.port();
  const Port& there = to.port();
  const auto source = std::ranges::find(here.gids, path.grh.sgid_index, &Gid::index);
  const auto is_destination = [&](const Gid& gid) {
    return gid.type == source->type && parse_gid(gid.address) == std::to_array(path.grh.dgid.raw);
  };
  const std::uint16_t ours = here.pkeys.at(from.pkey_index);
  const std::uint16_t theirs = there.pkeys.at(to.pkey_index);
  return source != here.gids.end() && here.state == IBV_PORT_ACTIVE &&
         there.state == IBV_PORT_ACTIVE && here.is_infiniband == there.is_infiniband &&
         path.dlid == there.lid &&
         (path.is_global != 0 ? std::ranges::any_of(there.gids, is_destination)
                              : !there.requires_grh) &&
         ((ours ^ theirs) & 0x7fff) == 0 && ((ours | theirs) & 0x8000) != 0;
}

int post_sends(QueuePair& pair, ibv_send_wr* request, ibv_send_wr** refused) {
  Script& script = world().script;
  ++script.counts.doorbells;
  if (own(pair.pd).thread == nullptr) ++script.counts.locks;
  int error = 0;
  for (; request != nullptr; request = request->next) {
    error = is_valid(pair, *request) ? injected_error("ibv_post_send") : EINVAL;
    if (error != 0) break;
    const bool is_inline = (request->send_flags & IBV_SEND_INLINE) != 0;
    Send send{*request, {request->sg_list, request->sg_list + request->num_sge}, {}};
    if (pair.qp_type == IBV_QPT_RC) {
      pair.sends.push_back(std::move(send));
      continue;
    }
    send.bytes = gather(send.segments);
    if (is_inline) send.segments.clear();
    pair.sends.push_back(std::move(send));
    ++script.counts.sends;
    if (is_inline) ++script.counts.inline_sends;
    script.last_destination = static_cast<AddressHandle*>(request->wr.ud.ah)->attributes;
  }
  if (error != 0) *refused = request;
  execute_sends(pair);
  return error;
}

int take_completions(CompletionQueue& queue, int room, ibv_wc* completions) {
  if (injected_error("ibv_poll_cq") != 0) return -1;
  if (queue.is_for_reliable_pair) ++world().script.counts.reliable_polls;
  auto& entries = queue.entries;
  int count = 0;
  for (; count < room && !entries.empty(); entries.pop_front()) {
    const auto& [completion, pair, sends] = entries.front();
    completions[count++] = completion;
    if (pair == nullptr) continue;
    ++world().script.counts.send_completions;
    for (; pair->freed_sends < sends; ++pair->freed_sends, pair->sends.pop_front()) {
      require_unchanged(pair->sends.front());
    }
  }
  if (Script& script = world().script; script.polls_until_resumption > 0) {
    script.stalls_sends = --script.polls_until_resumption > 0;
    for (const auto& [number, pair] : world().pairs) execute_sends(*pair);
  }
  return count;
}

void execute_sends(QueuePair& pair) {
  Script& script = world().script;
  while (!script.stalls_sends && pair.executed_sends < pair.freed_sends + pair.sends.size()) {
    const Send& send = pair.sends[pair.executed_sends - pair.freed_sends];
    std::optional<ibv_wc_status> status = IBV_WC_WR_FLUSH_ERR;
    if (pair.state == IBV_QPS_RTS) {
      const bool is_reliable = pair.qp_type == IBV_QPT_RC;
      status = is_reliable ? execute_on_reliable(pair, send) : execute_datagram(pair, send);
      if (!status) return;
      if (status != IBV_WC_SUCCESS) pair.state = is_reliable ? IBV_QPS_ERR : IBV_QPS_SQE;
    }
    ++pair.executed_sends;
    if (status != IBV_WC_SUCCESS || (send.request.send_flags & IBV_SEND_SIGNALED) != 0) {
      complete(pair.send_cq,
               {completion_of(send.request.wr_id, *status), &pair, pair.executed_sends});
    }
  }
}

void enter_error_state(QueuePair& pair) {
  pair.state = IBV_QPS_ERR;
  for (const Receive& receive : std::exchange(pair.receives, {})) {
    complete(pair.recv_cq, {completion_of(receive.id, IBV_WC_WR_FLUSH_ERR), nullptr, 0});
  }
}

bool is_in_use(const std::function<bool(const Send&)>& uses) {
  return std::ranges::any_of(world().pairs, [&](const auto& entry) {
    return std::ranges::any_of(entry.second->sends, uses);
  });
}

void set_data_path(ibv_context_ops& operations) {
  operations.post_send = post_send;
  operations.post_recv = post_recv;
  operations.poll_cq = poll_cq;
  operations.req_notify_cq = req_notify_cq;
}

}  // namespace fake_verbs
