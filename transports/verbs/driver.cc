// Turns settings into the choices that a transport is opened with.
#include "transports/verbs/driver.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <climits>

#include "lib/base/text.h"
#include "lib/diagnostics/host_checks.h"
#include "lib/net/placement.h"
#include "librpc/diagnostics.h"
#include "transports/verbs/settings.h"
#include "transports/verbs/verbs_transport.h"

namespace rpc::verbs {
namespace {

using detail::concat;

constexpr std::uint32_t kCacheLineBytes = 64;
// A direct transfer adds a window bind and about two round trips, or some 10 us in a rack. A core
// takes about twice that to receive this many bytes as datagrams.
constexpr std::int64_t kDefaultReadBytes = 256 << 10;

std::uint32_t round_up(std::int64_t value, std::uint32_t unit) {
  return static_cast<std::uint32_t>((value + unit - 1) / unit * unit);
}

absl::StatusOr<std::uint32_t> read_key(Settings& settings, const SettingSpec& spec,
                                       std::uint32_t max) {
  const std::string text = settings.text(spec);
  std::uint32_t key = 0;
  const bool is_number = absl::StartsWithIgnoreCase(text, "0x") ? absl::SimpleHexAtoi(text, &key)
                                                                : absl::SimpleAtoi(text, &key);
  if (is_number && key != 0 && key <= max) return key;
  return absl::InvalidArgumentError(
      concat(spec.name, " must be a number from 0x1 to ", describe_key(max), ", not '", text, "'"));
}

absl::StatusOr<PortCriteria> read_criteria(LinkLayer layer, const net::SocketAddress& address,
                                           Settings& settings) {
  PortCriteria criteria{
      .link_layer = layer, .device = settings.text(kDeviceSetting), .address = address.ip};
  if (settings.is_given(setting::kPort)) criteria.port = settings.integer(setting::kPort);
  if (settings.is_given(setting::kGidIndex))
    criteria.gid_index = settings.integer(setting::kGidIndex);
  if (settings.is_given(setting::kPkey)) {
    const absl::StatusOr<std::uint32_t> pkey = read_key(settings, setting::kPkey, 0xffff);
    if (!pkey.ok()) return pkey.status();
    criteria.pkey = static_cast<std::uint16_t>(*pkey);
  }
  return criteria;
}

void record_choice(const PortChoice& choice, Settings& settings) {
  settings.text(kDeviceSetting, choice.port.device);
  settings.integer(setting::kPort, choice.port.number);
  settings.integer(setting::kGidIndex, choice.gid.index);
  settings.text(setting::kPkey, describe_key(choice.pkey()));
}

// Reads a setting that must not exceed `limit`. Its default is the smaller of `wanted` and `limit`.
absl::StatusOr<std::uint32_t> read_limited(Settings& settings, const SettingSpec& spec,
                                           std::int64_t wanted, std::int64_t limit,
                                           const Port& port) {
  const std::int64_t value = settings.integer(spec, std::min(wanted, limit));
  if (value <= limit) return static_cast<std::uint32_t>(value);
  return absl::InvalidArgumentError(concat(spec.name, " is ", value, ", but ", port.name(),
                                           " allows at most ", limit,
                                           "; lower it or leave it unset"));
}

std::int64_t default_receive_depth() {
  // The usual memlock limit of 8 MiB has room for a small queue only.
  constexpr std::int64_t kAmpleMemlockBytes = std::int64_t{256} << 20;
  return detail::memlock_limit_bytes().value_or(kAmpleMemlockBytes) < kAmpleMemlockBytes ? 512
                                                                                         : 2048;
}

absl::StatusOr<QueuePairConfig> read_config(const PortChoice& choice, std::uint32_t mtu,
                                            Settings& settings) {
  const Port& port = choice.port;
  const Network network = choice.gid.network;
  const bool is_infiniband = network == Network::kInfiniband;
  const ibv_device_attr& limits = port.device_attributes;
  const std::int64_t max_depth = std::int64_t{std::min(limits.max_qp_wr, limits.max_cqe)} /
                                 ReceiveQueue::kRepostBatch * ReceiveQueue::kRepostBatch;
  // The cache can briefly hold twice its capacity in address handles. Some devices state no limit.
  const std::int64_t max_hosts = limits.max_ah > 0 ? limits.max_ah / 2 : INT_MAX;

  absl::Status status;
  const auto checked = [&status](const absl::StatusOr<std::uint32_t>& value) {
    status.Update(value.status());
    return value.value_or(0);
  };
  const auto limited = [&](const SettingSpec& spec, std::int64_t wanted, std::int64_t limit) {
    return checked(read_limited(settings, spec, wanted, limit, port));
  };
  QueuePairConfig config;
  config.send_buffers.count = limited(setting::kSendQueuePackets, 256, max_depth);
  config.send_buffers.stride_bytes = round_up(mtu, kCacheLineBytes);
  config.receive_buffers.count =
      round_up(limited(setting::kReceiveQueuePackets, default_receive_depth(), max_depth),
               ReceiveQueue::kRepostBatch);
  // Sized for the port's largest MTU, since an oversized packet would break the queue pair.
  config.receive_buffers.stride_bytes =
      round_up(port.max_mtu() + ReceiveQueue::kHeaderBytes, kCacheLineBytes);
  if (settings.is_given(setting::kInlineBytes)) {
    config.inline_bytes = static_cast<std::uint32_t>(settings.integer(setting::kInlineBytes));
  }
  config.zero_copy_bytes = static_cast<std::uint32_t>(settings.integer(setting::kZeroCopyBytes));
  // A Q_Key with its top bit set needs privilege.
  config.qkey = checked(read_key(settings, setting::kQkey, 0x7fffffff));
  config.service_level =
      static_cast<std::uint8_t>(limited(setting::kServiceLevel, 0, is_infiniband ? 15 : 7));
  config.traffic_class = static_cast<std::uint8_t>(settings.integer(setting::kTrafficClass));
  config.max_peer_hosts = limited(setting::kMaxPeerHosts, 16384, max_hosts);
  config.allows_extended_calls = settings.flag(setting::kExtendedCalls);

  const bool requires_grh = !is_infiniband || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  config.needs_grh = settings.flag(setting::kGrh, requires_grh);
  if (requires_grh && !config.needs_grh) {
    return absl::InvalidArgumentError(
        concat(port.name(), " requires a GRH; leave verbs_grh unset"));
  }
  config.has_ecn = settings.flag(setting::kEcn, is_roce_v2(network));
  if (config.has_ecn && !is_roce_v2(network)) {
    return absl::InvalidArgumentError(
        concat(describe(network), " has no ECN; leave verbs_ecn unset"));
  }
  if (!status.ok()) return status;
  return config;
}

std::uint32_t wire_overhead_bytes(Network network, bool has_grh) {
  constexpr std::uint32_t kTransportHeaders = 12 + 8 + 4;  // BTH, DETH, ICRC
  constexpr std::uint32_t kInfinibandFraming = 8 + 2;      // LRH, VCRC
  constexpr std::uint32_t kEthernetFraming = 14 + 4 + 20;  // header, FCS, preamble and gap
  constexpr std::uint32_t kGrh = 40;
  constexpr std::uint32_t kIpv4 = 20;
  constexpr std::uint32_t kUdp = 8;
  if (network == Network::kInfiniband) {
    return kInfinibandFraming + (has_grh ? kGrh : 0) + kTransportHeaders;
  }
  return kEthernetFraming + (network == Network::kRoceV2Ipv4 ? kIpv4 : kGrh) +
         (is_roce_v2(network) ? kUdp : 0) + kTransportHeaders;
}

// A peer cannot connect to a wildcard, so the GID's IP address is advertised where there is one.
std::string advertised_address(const net::DatagramSocket& socket, const GidEntry& gid) {
  if (socket.local.is_wildcard() && gid.network == Network::kRoceV2Ipv4 && !gid.interface.empty()) {
    return net::to_string(net::SocketAddress{.ip = gid.gid, .port = socket.local.port});
  }
  return net::to_string(net::place(socket.local, socket.family, "").address);
}

template <LinkLayer kLayer>
absl::StatusOr<std::unique_ptr<Transport>> open_on(std::string_view address, Settings& settings) {
  absl::StatusOr<net::DatagramSocket> socket = net::DatagramSocket::create(address);
  if (!socket.ok()) return socket.status();
  if (absl::Status bound = socket->bind(transport_name(kLayer)); !bound.ok()) return bound;
  absl::StatusOr<PortCriteria> criteria = read_criteria(kLayer, socket->local, settings);
  if (!criteria.ok()) return criteria.status();
  absl::StatusOr<PortChoice> choice = choose_port(list_ports(), *criteria);
  if (!choice.ok()) return choice.status();
  record_choice(*choice, settings);

  const Port& port = choice->port;
  const absl::StatusOr<std::uint32_t> mtu =
      read_limited(settings, kMtuSetting, port.active_mtu(), port.active_mtu(), port);
  if (!mtu.ok()) return mtu.status();
  const absl::StatusOr<QueuePairConfig> config = read_config(*choice, *mtu, settings);
  if (!config.ok()) return config.status();
  const DirectConfig direct{
      .min_bytes =
          static_cast<std::size_t>(settings.integer(kDirectTransferSetting, kDefaultReadBytes)),
      .max_pairs = static_cast<std::size_t>(settings.integer(setting::kMaxReliablePairs)),
      .mtu_bytes = *mtu};
  const std::string advertised = advertised_address(*socket, choice->gid);

  TransportInfo info{
      .name = transport_name(kLayer),
      .address = advertised,
      .max_datagram_bytes = *mtu,
      .wire_overhead_bytes = wire_overhead_bytes(choice->gid.network, config->needs_grh),
      .rx_capacity_packets = ReceiveQueue::capacity(config->receive_buffers.count),
      .tx_batch_packets = SendQueue::kMaxBatch,
      .link_gbps = port.speed_gbps(),
      .has_ecn = config->has_ecn,
      .survives_fork = false};
  auto transport = VerbsTransport::open(std::move(info), AddressExchange(*std::move(socket)),
                                        *std::move(criteria), *std::move(choice), *config, direct);
  if (!transport.ok()) return transport.status();
  settings.integer(setting::kInlineBytes, (*transport)->inline_bytes());
  return std::unique_ptr<Transport>(*std::move(transport));
}

template <LinkLayer kLayer>
TransportSurvey survey_on() {
  const PortList list = list_ports();
  TransportSurvey result{.status = choose_port(list, {.link_layer = kLayer}).status()};
  for (const Port& port : list.ports) {
    if (port.link_layer() == kLayer) result.devices.push_back(survey(port));
  }
  return result;
}

template <LinkLayer kLayer>
TransportDriver driver_for() {
  return {transport_name(kLayer), setting::kAll, open_on<kLayer>, survey_on<kLayer>};
}

}  // namespace

TransportDriver roce_driver() { return driver_for<LinkLayer::kEthernet>(); }
TransportDriver infiniband_driver() { return driver_for<LinkLayer::kInfiniband>(); }

// stub.cc looks these symbols up when it loads the module.
extern "C" LIBRPC_API const auto librpc_roce_driver = &roce_driver;
extern "C" LIBRPC_API const auto librpc_infiniband_driver = &infiniband_driver;

}  // namespace rpc::verbs
