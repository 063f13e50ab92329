// Reliable-connected queue pairs: their states, their memory windows, and RDMA READ.
#include <cstring>

#include "tests/transports/verbs/fake/model.h"

namespace fake_verbs {
namespace {

constexpr std::uint32_t kPsnMask = 0xffffff;

int fields_for(ibv_qp_state state) {
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
      return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPS_RTS:
      return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
             IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    default:
      return IBV_QP_STATE;
  }
}

bool is_valid_step(const QueuePair& pair, const ibv_qp_attr& to) {
  const int max_reads = own(pair.context).spec().max_reads;
  switch (to.qp_state) {
    case IBV_QPS_RESET:
      return require(pair.sends.empty() && pair.bound_windows == 0, "a reset discarded work");
    case IBV_QPS_INIT:
      return require((to.qp_access_flags & ~IBV_ACCESS_REMOTE_READ) == 0, "a peer may write");
    case IBV_QPS_RTR: {
      const Port& port = pair.port();
      return require(to.path_mtu >= IBV_MTU_256 && to.path_mtu <= port.active_mtu, "a bad MTU") &&
             require((to.dest_qp_num | to.rq_psn) <= kPsnMask, "a number has over 24 bits") &&
             require(to.max_dest_rd_atomic <= max_reads, "too many READs to serve") &&
             require(to.ah_attr.port_num == pair.port_number, "the path is on another port") &&
             require(to.ah_attr.is_global != 0 || (port.is_infiniband && !port.requires_grh),
                     "this port requires a GRH");
    }
    case IBV_QPS_RTS:
      // Soft-RoCE takes 7 to mean no limit in both counts, and not only in the second.
      return require(to.sq_psn <= kPsnMask, "a number has over 24 bits") &&
             require(to.max_rd_atomic <= max_reads, "too many READs to send") &&
             require(to.timeout != 0 && to.retry_cnt < 7 && to.rnr_retry < 7,
                     "a queue pair would wait for ever");
    default:
      return true;
  }
}

// The bound window that has this key, if `pair` bound it.
Window* find_window(const QueuePair& pair, std::uint32_t key) {
  const auto found = world().windows.find(key >> 8);
  if (found == world().windows.end()) return nullptr;
  return found->second->key == key && found->second->pair == &pair ? found->second : nullptr;
}

bool may_read(const QueuePair& responder, std::uint32_t key, std::uint64_t address,
              std::uint32_t size) {
  const Window* const window = find_window(responder, key);
  if (window == nullptr || (responder.connection.qp_access_flags & window->binding.mw_access_flags &
                            IBV_ACCESS_REMOTE_READ) == 0) {
    return false;
  }
  ibv_mw_bind_info range = window->binding;
  if (own(responder.context).spec().provider == Provider::kSoftRoce) {
    range.addr = reinterpret_cast<std::uintptr_t>(range.mr->addr);
    range.length = range.mr->length;
  }
  return size <= range.length && address - range.addr <= range.length - size;
}

// Null unless both ends lead to each other, and agree on the next PSN.
QueuePair* responder_of(const QueuePair& pair) {
  const ibv_qp_attr& ours = pair.connection;
  const auto found = world().pairs.find(ours.dest_qp_num);
  if (found == world().pairs.end()) return nullptr;
  QueuePair& peer = *found->second;
  const ibv_qp_attr& theirs = peer.connection;
  const bool answers = peer.qp_type == IBV_QPT_RC && has_path(pair, ours.ah_attr, peer) &&
                       has_path(peer, theirs.ah_attr, pair) && theirs.dest_qp_num == pair.qp_num &&
                       theirs.rq_psn == ours.sq_psn;
  return answers ? &peer : nullptr;
}

std::optional<ibv_wc_status> execute_read(QueuePair& pair, const Send& send) {
  Script& script = world().script;
  QueuePair* const responder = responder_of(pair);
  if (responder == nullptr) {
    ++script.counts.unanswered_reads;
    return IBV_WC_RETRY_EXC_ERR;
  }
  ibv_qp_attr& ours = pair.connection;
  ibv_qp_attr& theirs = responder->connection;
  require(ours.path_mtu == theirs.path_mtu, "the two ends have different MTUs");
  require(ours.max_rd_atomic <= theirs.max_dest_rd_atomic, "more READs than the peer serves");
  const auto [address, key] = send.request.wr.rdma;
  const ibv_sge& into = send.segments.front();
  if (!may_read(*responder, key, address, into.length)) {
    ++script.counts.refused_reads;
    enter_error_state(*responder);
    raise_event(own(responder->context), {{.qp = responder}, IBV_EVENT_QP_ACCESS_ERR});
    return IBV_WC_REM_ACCESS_ERR;
  }
  std::memcpy(reinterpret_cast<void*>(into.addr), reinterpret_cast<const void*>(address),
              script.stalls_reads ? into.length / 2 : into.length);
  if (script.stalls_reads) return std::nullopt;
  const std::uint32_t packets = (into.length - 1) / (128U << ours.path_mtu) + 1;
  ours.sq_psn = theirs.rq_psn = (ours.sq_psn + packets) & kPsnMask;
  ++script.counts.reads;
  return IBV_WC_SUCCESS;
}

ibv_wc_status execute_bind(QueuePair& pair, const ibv_send_wr& request) {
  auto& window = *static_cast<Window*>(request.bind_mw.mw);
  if (!require(window.pair == nullptr, "a window was bound twice")) return IBV_WC_MW_BIND_ERR;
  window.key = request.bind_mw.rkey;
  window.pair = &pair;
  window.binding = request.bind_mw.bind_info;
  ++pair.bound_windows;
  ++static_cast<Region*>(window.binding.mr)->bound_windows;
  ++world().script.counts.bound_windows;
  return IBV_WC_SUCCESS;
}

bool is_valid_bind(const QueuePair& pair, const ibv_send_wr& request) {
  const auto& [mw, key, binding] = request.bind_mw;
  const auto& window = *static_cast<Window*>(mw);
  const ibv_sge range{binding.addr, static_cast<std::uint32_t>(binding.length), binding.mr->lkey};
  return require(window.pd == pair.protection(), "a window is in another domain") &&
         require(window.rkey == window.key, "a window's rkey is out of date") &&
         require(key != window.key && key >> 8 == window.key >> 8, "a bad key for a window") &&
         require(binding.mw_access_flags == IBV_ACCESS_REMOTE_READ, "a peer may write") &&
         require(range.length != 0 && is_registered(pair, range, IBV_ACCESS_MW_BIND),
                 "a window is outside memory that may be bound");
}

}  // namespace

int modify_reliable(QueuePair& pair, const ibv_qp_attr& attributes, int fields) {
  const ibv_qp_state state = attributes.qp_state;
  const bool is_allowed = state == IBV_QPS_RESET || state == IBV_QPS_ERR ||
                          (state == pair.state + 1 && state <= IBV_QPS_RTS);
  if (!require(is_allowed && fields == fields_for(state), "a bad transition") ||
      !is_valid_step(pair, attributes)) {
    return EINVAL;
  }
  ibv_qp_attr& kept = pair.connection;
  if (state == IBV_QPS_INIT) {
    pair.port_number = attributes.port_num;
    pair.pkey_index = attributes.pkey_index;
    kept.qp_access_flags = attributes.qp_access_flags;
  } else if (state == IBV_QPS_RTR) {
    kept.ah_attr = attributes.ah_attr;
    kept.path_mtu = attributes.path_mtu;
    kept.dest_qp_num = attributes.dest_qp_num;
    kept.rq_psn = attributes.rq_psn;
    kept.max_dest_rd_atomic = attributes.max_dest_rd_atomic;
  } else if (state == IBV_QPS_RTS) {
    kept.sq_psn = attributes.sq_psn;
    kept.max_rd_atomic = attributes.max_rd_atomic;
  }
  pair.state = state;
  execute_sends(pair);
  return 0;
}

bool is_valid_on_reliable(const QueuePair& pair, const ibv_send_wr& request) {
  if (request.opcode == IBV_WR_BIND_MW) return is_valid_bind(pair, request);
  if (request.opcode == IBV_WR_LOCAL_INV) return true;
  return require(request.opcode == IBV_WR_RDMA_READ && request.num_sge == 1, "a bad opcode") &&
         require(pair.connection.max_rd_atomic != 0, "this queue pair may send no READ") &&
         require(request.sg_list->length <= own(pair.context).spec().max_message_bytes,
                 "a READ is too long") &&
         require(is_registered(pair, *request.sg_list, IBV_ACCESS_LOCAL_WRITE),
                 "a READ's destination is not registered for writing");
}

std::optional<ibv_wc_status> execute_on_reliable(QueuePair& pair, const Send& send) {
  if (send.request.opcode == IBV_WR_RDMA_READ) return execute_read(pair, send);
  if (send.request.opcode == IBV_WR_BIND_MW) return execute_bind(pair, send.request);
  Window* const window = find_window(pair, send.request.invalidate_rkey);
  require(window != nullptr, "no window has the key to invalidate");
  if (window == nullptr) return IBV_WC_LOC_PROT_ERR;
  unbind(*window);
  return IBV_WC_SUCCESS;
}

void unbind(Window& window) {
  --window.pair->bound_windows;
  --static_cast<Region*>(window.binding.mr)->bound_windows;
  --world().script.counts.bound_windows;
  window.pair = nullptr;
}

}  // namespace fake_verbs
