// Preloaded over Soft-RoCE, this makes each device look like InfiniBand, which nothing emulates.
// The device whose address is 10.77.0.N has the LID N and the GID fe80::N. Packets still cross
// Soft-RoCE, so what it tests is the addressing alone.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <mutex>

namespace {

constexpr int kIpv4GidIndex = 1;
// A packet says in this bit of its IPv4 traffic class whether it would have had a GRH.
constexpr std::uint8_t kHasGrh = 0x80;

// Soft-RoCE's own functions, which are the same for every device.
int (*rxe_query_port)(ibv_context*, std::uint8_t, ibv_port_attr*, std::size_t);
int (*rxe_poll_cq)(ibv_cq*, int, ibv_wc*);

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

ibv_gid ipv4_gid(ibv_context* context) {
  ibv_gid gid{};
  ibv_query_gid(context, 1, kIpv4GidIndex, &gid);
  return gid;
}

ibv_gid infiniband_gid(std::uint8_t lid) {
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, lid}};
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes,
               std::size_t size) {
  if (const int error = rxe_query_port(context, port, attributes, size)) return error;
  attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
  attributes->lid = ipv4_gid(context).raw[15];
  attributes->gid_tbl_len = 1;
  attributes->flags &= ~IBV_QPF_GRH_REQUIRED;
  return 0;
}

// It relies on a receive's wr_id being the address of its buffer.
int poll_cq(ibv_cq* queue, int room, ibv_wc* completions) {
  const int count = rxe_poll_cq(queue, room, completions);
  for (ibv_wc* completion = completions; completion < completions + count; ++completion) {
    if (completion->status != IBV_WC_SUCCESS || completion->opcode != IBV_WC_RECV) continue;
    auto* header = reinterpret_cast<std::uint8_t*>(completion->wr_id);
    const bool has_grh = (header[21] & kHasGrh) != 0;
    ibv_grh grh{};
    if (has_grh) grh.sgid = infiniband_gid(header[35]);
    if (has_grh) grh.dgid = infiniband_gid(header[39]);
    if (!has_grh) completion->wc_flags &= ~IBV_WC_GRH;
    completion->slid = header[35];
    std::memcpy(header, &grh, sizeof(grh));
  }
  return count;
}

// False if InfiniBand would refuse the path.
bool convert_to_roce(ibv_context* context, ibv_ah_attr& path) {
  const auto lid = static_cast<std::uint8_t>(path.dlid);
  const ibv_gid expected = infiniband_gid(lid);
  if (lid == 0 || (path.is_global != 0 && std::memcmp(path.grh.dgid.raw, expected.raw, 16) != 0)) {
    errno = EINVAL;
    return false;
  }
  ibv_ah_attr roce{};
  roce.is_global = 1;
  roce.port_num = path.port_num;
  roce.grh = {ipv4_gid(context), 0, kIpv4GidIndex, 64, 0};
  roce.grh.dgid.raw[15] = lid;
  if (path.is_global != 0) roce.grh.traffic_class = kHasGrh;
  path = roce;
  return true;
}

}  // namespace

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = original<decltype(ibv_open_device)>(__func__)(device);
  if (context == nullptr) return nullptr;
  static std::once_flag once;
  std::call_once(once, [context] {
    rxe_query_port = verbs_get_ctx(context)->query_port;
    rxe_poll_cq = context->ops.poll_cq;
  });
  verbs_get_ctx(context)->query_port = query_port;
  context->ops.poll_cq = poll_cq;
  return context;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t /*flags*/, std::size_t /*entry_size*/) {
  *entry = {infiniband_gid(ipv4_gid(context).raw[15]), gid_index, port_num, IBV_GID_TYPE_IB, 0};
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  ibv_ah_attr path = *attr;
  if (!convert_to_roce(pd->context, path)) return nullptr;
  return original<decltype(ibv_create_ah)>(__func__)(pd, &path);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  ibv_qp_attr attributes = *attr;
  if ((attr_mask & IBV_QP_AV) != 0 && !convert_to_roce(qp->context, attributes.ah_attr))
    return EINVAL;
  return original<decltype(ibv_modify_qp)>(__func__)(qp, &attributes, attr_mask);
}
