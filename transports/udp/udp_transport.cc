// The Transport over a kernel UDP socket. Its data path is in Sender and Receiver.
#include <algorithm>
#include <bit>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/diagnostics/sysfs.h"
#include "lib/net/local_routes.h"
#include "lib/net/placement.h"
#include "lib/net/system_error.h"
#include "librpc/diagnostics.h"
#include "transports/udp/driver.h"
#include "transports/udp/receiver.h"
#include "transports/udp/sender.h"
#include "transports/udp/settings.h"
#include "transports/udp/socket.h"
#include "transports/udp/socket_table.h"

namespace rpc::udp {
namespace {

constexpr std::uint32_t kEthernetMtu = 1500;
constexpr std::uint32_t kEthernetFramingBytes = 38;
constexpr std::uint32_t kMinDatagramBytes = 256;

// IP and UDP headers. A socket of both families must leave room for the larger.
std::uint32_t header_bytes(const Socket& socket) {
  return socket.family == net::Family::kIpv4 ? 28 : 48;
}

// The kernel charges a datagram for its whole allocation, which is a power of two plus bookkeeping.
// It also defers freeing up to a quarter of the buffer after datagrams are read.
std::uint32_t receive_capacity(const Socket& socket, std::uint32_t datagram_bytes) {
  constexpr std::uint32_t kBookkeepingBytes = 512;
  const std::uint32_t charge =
      std::bit_ceil(datagram_bytes + kBookkeepingBytes) + kBookkeepingBytes;
  return std::max<std::uint32_t>(socket.receive_buffer_bytes / 4 * 3 / charge, 1);
}

// Returns 0 for a virtual interface, whose reported speed is fictitious.
double wire_speed_gbps(const std::string& interface) {
  const std::string directory = "/sys/class/net/" + interface;
  if (interface.empty() || !detail::read_link_name(directory + "/device")) return 0;
  const std::int64_t mbps = detail::read_integer(directory + "/speed").value_or(0);
  return mbps > 0 ? static_cast<double>(mbps) / 1000 : 0;
}

TransportInfo describe_socket(const Socket& socket, const net::Placement& placement,
                              std::uint32_t mtu) {
  const std::uint32_t datagram_bytes = mtu - header_bytes(socket);
  // Two full GSO messages, with no short one left over.
  const std::size_t batch =
      2 * std::min(Sender::kMaxSegments, Sender::kMaxMessageBytes / datagram_bytes);
  return {.name = "udp",
          .address = to_string(placement.address),
          .max_datagram_bytes = datagram_bytes,
          .wire_overhead_bytes = header_bytes(socket) + kEthernetFramingBytes,
          .rx_capacity_packets = receive_capacity(socket, datagram_bytes),
          .tx_batch_packets = static_cast<std::uint32_t>(std::max<std::size_t>(batch, 32)),
          .link_gbps = wire_speed_gbps(placement.interface),
          .has_ecn = socket.has_ecn,
          .has_rx_timestamps = socket.has_timestamps,
          .send_is_system_call = true};
}

class UdpTransport final : public Transport {
 public:
  UdpTransport(Socket socket, const net::Placement& placement, std::uint32_t mtu)
      : socket_(std::move(socket)),
        interface_(placement.interface),
        info_(describe_socket(socket_, placement, mtu)),
        resolver_(socket_.family),
        local_routes_(socket_.local, socket_.device),
        socket_table_(socket_),
        sender_(socket_.fd.get(), socket_.has_gso),
        receiver_(socket_, info_.max_datagram_bytes) {}

  const TransportInfo& info() const override { return info_; }

  std::size_t send(std::span<const TxPacket> packets, Time now) override {
    return sender_.send(packets, now);
  }

  Burst receive(Time /*now*/) override { return receiver_.receive(); }

  Route route_of(const RxPacket& packet) override {
    Path path{.peer = receiver_.sender_of(packet)};
    // Setting the source slows every send, so it is done only if the kernel would pick another.
    if (const auto asked = receiver_.destination_of(packet)) {
      const auto usual = local_routes_.source_for(path.peer);
      if (!usual || usual->ip != asked->ip) path.source = sender_.sources().number_of(*asked);
    } else if (!std::exchange(has_asked_for_destinations_, true)) {
      // This endpoint was opened as a client, but a peer is connecting to it. The peer will retry,
      // and the kernel will then report the destination address.
      net::enable_packet_info(socket_);
    }
    return Route::from(path);
  }

  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now) override {
    return resolver_.look_up(address, now);
  }

  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    const auto peer = resolver_.resolve(address, now);
    if (!peer.ok()) return peer.status();
    if (!peer->has_value()) return std::nullopt;
    return Route::from(Path{.peer = **peer});
  }

  std::string describe(const Route& route) const override {
    return to_string(route.as<Path>().peer);
  }

  bool is_on_this_host(const Route& route, Time /*now*/) override {
    return local_routes_.contains(route.as<Path>().peer);
  }

  Presence presence_of(const Route& route, Time now) override {
    // The result is cached briefly, since all sessions with a slow peer ask at about one time.
    constexpr Duration kAnswerLifetime = std::chrono::milliseconds(1);
    if (route == last_present_ && now < last_present_until_) return Presence::kPresent;
    if (!is_on_this_host(route, now)) return Presence::kUnknown;
    const Presence presence = socket_table_.find(route.as<Path>().peer);
    if (presence == Presence::kPresent) {
      last_present_ = route;
      last_present_until_ = now + kAnswerLifetime;
    }
    return presence;
  }

  // The control message that carries the marks adds several percent to a round trip.
  void set_marks_wanted(bool are_wanted) override {
    if (!socket_.may_skip_marks) return;
    const absl::Status set = set_reads_marks(socket_, are_wanted);
    if (!set.ok()) detail::log(detail::LogLevel::kWarning, std::string(set.message()));
  }

  int wait_fd() const override { return socket_.fd.get(); }
  Duration prepare_to_wait(Time /*now*/) override { return Duration::max(); }

  std::vector<Fact> facts() const override {
    std::vector<Fact> facts = {{"bound_address", to_string(socket_.local)},
                               {"gso", sender_.uses_gso()},
                               {"gro", socket_.has_gro},
                               {"receive_buffer_bytes", std::int64_t{socket_.receive_buffer_bytes}},
                               {"send_buffer_bytes", std::int64_t{socket_.send_buffer_bytes}},
                               {"rx_batch_messages", std::int64_t{Receiver::kMaxMessages}}};
    if (!interface_.empty()) {
      for (Fact& fact : detail::survey_interface(interface_).facts) {
        // `mtu` is also a setting, which may be smaller.
        if (fact.name == "mtu") fact.name = "interface_mtu";
        facts.push_back(std::move(fact));
      }
    }
    return facts;
  }

  TransportCounters counters() const override {
    overruns_ += kernel_drops(socket_) - static_cast<std::uint32_t>(overruns_);
    return {.receive_overruns = overruns_,
            .receive_errors = receiver_.errors(),
            .send_drops = sender_.drops()};
  }

 private:
  Socket socket_;
  std::string interface_;
  TransportInfo info_;
  net::Resolver resolver_;
  net::LocalRoutes local_routes_;
  SocketTable socket_table_;
  Sender sender_;
  Receiver receiver_;
  bool has_asked_for_destinations_ = false;
  Route last_present_;
  Time last_present_until_ = Time::min();
  /// The kernel's 32-bit drop count, extended to 64 bits.
  mutable std::uint64_t overruns_ = 0;
};

absl::StatusOr<std::unique_ptr<Transport>> open_udp(std::string_view address, Settings& settings) {
  absl::StatusOr<Socket> socket = open_socket(address, settings);
  if (!socket.ok()) return socket.status();
  if (!address.empty()) net::enable_packet_info(*socket);
  const net::Placement placement = net::place(socket->local, socket->family, socket->device);
  settings.text(kDeviceSetting, placement.interface);

  const auto mtu = static_cast<std::uint32_t>(
      settings.integer(kMtuSetting, std::min(kEthernetMtu, placement.link_mtu)));
  if (const std::uint32_t least = kMinDatagramBytes + header_bytes(*socket); mtu < least) {
    return absl::InvalidArgumentError(
        detail::concat("mtu is ", mtu, ", but udp needs at least ", least, " on this address"));
  }
  if (!placement.interface.empty() && mtu > placement.link_mtu) {
    return absl::InvalidArgumentError(detail::concat(
        "mtu is ", mtu, ", but ", placement.interface, " carries only ", placement.link_mtu,
        "; lower it, or run: sudo ip link set ", placement.interface, " mtu ", mtu));
  }
  return std::make_unique<UdpTransport>(*std::move(socket), placement, mtu);
}

TransportSurvey survey_udp() {
  TransportSurvey survey{.devices = detail::survey_interfaces()};
  absl::StatusOr<Settings> defaults = Settings::load(setting_specs(), {}, false);
  const absl::StatusOr<Socket> socket = open_socket("127.0.0.1:0", defaults.value());
  survey.status = socket.status();
  if (socket.ok()) {
    survey.facts = {{"gso", socket->has_gso},
                    {"gro", socket->has_gro},
                    {"ipv6", open_socket("[::1]:0", *defaults).ok()},
                    {"receive_buffer_bytes", std::int64_t{socket->receive_buffer_bytes}}};
  }
  return survey;
}

}  // namespace

TransportDriver driver() {
  return {.name = "udp", .settings = kSettings, .open = open_udp, .survey = survey_udp};
}

}  // namespace rpc::udp
