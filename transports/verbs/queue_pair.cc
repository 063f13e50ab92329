#include "transports/verbs/queue_pair.h"

#include <netinet/ip.h>

#include "lib/memory/region.h"
#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

// No query gives a device's limit on inline data, so these sizes are tried in turn. With the 68
// bytes that mlx5 puts before the data, each fills whole cache lines.
constexpr std::array<std::uint32_t, 5> kInlineSizes = {188, 124, 60, 32, 0};

ibv_ah_attr common_attributes(const PortChoice& choice, const QueuePairConfig& config,
                              std::uint32_t qp_number) {
  ibv_ah_attr attributes{};
  attributes.port_num = choice.port.number;
  attributes.sl = config.service_level;
  attributes.grh.sgid_index = static_cast<std::uint8_t>(choice.gid.index);
  attributes.grh.hop_limit = 255;
  attributes.grh.traffic_class = config.traffic_class;
  if (is_roce_v2(choice.gid.network)) {
    attributes.grh.traffic_class &= ~IPTOS_ECN_MASK;
    if (config.has_ecn) attributes.grh.traffic_class |= IPTOS_ECN_ECT0;
    // The flow label sets the UDP source port, and so the path. Without one, mlx5 and hns pick a
    // port for each address handle, and renewing a handle would reorder the packets in flight.
    constexpr std::uint32_t kMaxFlowLabel = 0xfffff;
    attributes.grh.flow_label = qp_number % kMaxFlowLabel + 1;
  }
  return attributes;
}

std::string describe_source(const PortChoice& choice) {
  const std::string& interface = choice.gid.interface;
  return detail::concat(choice.port.name(), " (GID ", describe(choice.gid.gid),
                        interface.empty() ? "" : " on ", interface, ")");
}

// The extended calls are faster only where a thread domain removes their locks, and two providers
// have bugs in them. Soft-RoCE, which has no thread domain, miscounts the bytes of a gather list
// before rdma-core 64, and older releases skip completions. hns leaves old flags in a reused work
// request before rdma-core 62, and reports an empty queue as an error.
bool suits_extended_calls(const Device& device, const Port& port) {
  constexpr std::uint32_t kHnsVendor = 0x19e5;
  return device.has_thread_domain() && port.device_attributes.vendor_id != kHnsVendor;
}

}  // namespace

std::size_t QueuePairConfig::buffer_bytes() const {
  constexpr std::size_t kUnit = detail::Region::kUnitBytes;
  return (send_buffers.size_bytes() + receive_buffers.size_bytes() + kUnit - 1) / kUnit * kUnit;
}

std::size_t QueuePairConfig::pinned_bytes() const {
  constexpr std::size_t kDriverBytesPerSend = 512;
  constexpr std::size_t kDriverBytesPerReceive = 192;
  return buffer_bytes() + send_buffers.count * kDriverBytesPerSend +
         receive_buffers.count * kDriverBytesPerReceive;
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::create(const std::shared_ptr<Device>& device,
                                                             const PortChoice& choice,
                                                             const QueuePairConfig& config,
                                                             TransportCounters& counters) {
  std::unique_ptr<QueuePair> made(new QueuePair);
  absl::Status status = made->create_queues(
      *device, config, config.allows_extended_calls && suits_extended_calls(*device, choice.port));
  if (status.ok()) status = made->start(choice, config.qkey);
  if (!status.ok()) return status;

  const bool is_infiniband = choice.gid.network == Network::kInfiniband;
  made->identity_ = {.gid = choice.gid.gid,
                     .qp_number = made->pair_->qp_num,
                     .qkey = config.qkey,
                     .lid = is_infiniband ? choice.port.attributes.lid : std::uint16_t{0},
                     .pkey = choice.pkey(),
                     .network = choice.gid.network,
                     .needs_grh = config.needs_grh};
  made->path_ = common_attributes(choice, config, made->pair_->qp_num);
  made->handles_.emplace(device, made->path_, !is_infiniband, config.max_peer_hosts,
                         describe_source(choice));
  made->sends_.emplace(
      made->pair_.get(), made->extended_, made->send_completions_, config.send_buffers,
      SendQueue::Limits{made->inline_bytes_, config.zero_copy_bytes, config.qkey}, counters);
  made->receives_.emplace(made->pair_.get(), made->receive_completions_, config.receive_buffers,
                          made->identity_, config.has_ecn, counters);
  if (!made->is_ok()) return made->status();
  return made;
}

absl::Status QueuePair::create_queues(const Device& device, const QueuePairConfig& config,
                                      bool wants_extended) {
  channel_.reset(ibv_create_comp_channel(device.context()));
  if (channel_ == nullptr) return net::system_error(errno, "cannot create a completion channel");
  if (absl::Status made = make_non_blocking(channel_->fd); !made.ok()) return made;

  // Each is as deep as its work queue, since an error flushes even unsignalled work requests.
  for (const auto& [completions, depth] :
       {std::pair(&send_completions_, config.send_buffers.count),
        std::pair(&receive_completions_, config.receive_buffers.count)}) {
    if (!completions->create(device, depth, channel_.get(), wants_extended)) {
      return pinning_error(errno, "cannot create a completion queue", config.pinned_bytes());
    }
  }

  const std::span<const std::uint32_t> sizes =
      config.inline_bytes ? std::span<const std::uint32_t>(&*config.inline_bytes, 1) : kInlineSizes;
  for (const std::uint32_t size : sizes) {
    ibv_qp_cap limits{.max_send_wr = config.send_buffers.count,
                      .max_recv_wr = config.receive_buffers.count,
                      .max_send_sge = 2,
                      .max_recv_sge = 1,
                      .max_inline_data = size};
    if (!create_pair(device, limits, wants_extended)) continue;
    inline_bytes_ = std::min(size, limits.max_inline_data);
    return absl::OkStatus();
  }
  if (errno == EINVAL) {
    return net::system_error(errno, "cannot create a UD queue pair",
                             "lower verbs_inline_bytes or the queues' depths, or leave them unset");
  }
  return pinning_error(errno, "cannot create a UD queue pair", config.pinned_bytes());
}

bool QueuePair::create_pair(const Device& device, ibv_qp_cap& limits, bool wants_extended) {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = send_completions_.get();
  attributes.recv_cq = receive_completions_.get();
  attributes.cap = limits;
  attributes.qp_type = IBV_QPT_UD;
  attributes.pd = device.queue_domain();
  // With this field alone, libibverbs calls `ibv_create_qp`, which every provider has.
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  if (wants_extended) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attributes.send_ops_flags = IBV_QP_EX_WITH_SEND;
  }
  pair_.reset(ibv_create_qp_ex(device.context(), &attributes));
  if (pair_ == nullptr) return wants_extended && create_pair(device, limits, false);
  if (wants_extended) extended_ = ibv_qp_to_qp_ex(pair_.get());
  limits = attributes.cap;
  return true;
}

absl::Status QueuePair::start(const PortChoice& choice, std::uint32_t qkey) {
  ibv_qp_attr attributes{};
  attributes.pkey_index = choice.pkey_index;
  attributes.port_num = choice.port.number;
  attributes.qkey = qkey;
  const std::array<std::pair<ibv_qp_state, int>, 3> steps = {
      {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
       {IBV_QPS_RTR, 0},
       {IBV_QPS_RTS, IBV_QP_SQ_PSN}}};
  for (const auto& [state, fields] : steps) {
    attributes.qp_state = state;
    if (const int error = ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | fields)) {
      return net::system_error(error, "cannot start a queue pair on " + choice.port.name());
    }
  }
  return absl::OkStatus();
}

absl::Status QueuePair::request_notification() {
  for (CompletionQueue* completions : {&send_completions_, &receive_completions_}) {
    if (const int error = completions->request_notification()) {
      return net::system_error(error, "cannot ask to be told of completions");
    }
  }
  return absl::OkStatus();
}

}  // namespace rpc::verbs
