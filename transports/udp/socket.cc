#include "transports/udp/socket.h"

#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <array>
#include <optional>

#include "lib/base/text.h"
#include "lib/net/placement.h"
#include "lib/net/system_error.h"
#include "librpc/transport.h"
#include "transports/udp/settings.h"

namespace rpc::udp {
namespace {

struct SocketOption {
  std::string_view name;
  int level = 0;
  int option = 0;
  int value = 0;
  /// Whether to verify the option by reading it, since gVisor accepts some that it does not have.
  bool is_read_back = true;
};

template <typename T = int>
std::optional<T> get_option(const Socket& socket, int level, int option) {
  T value{};
  socklen_t length = sizeof(value);
  if (getsockopt(socket.fd.get(), level, option, &value, &length) != 0) return std::nullopt;
  return value;
}

absl::Status set_option(const Socket& socket, const SocketOption& option,
                        std::string_view fix = {}) {
  int error = 0;
  if (setsockopt(socket.fd.get(), option.level, option.option, &option.value, sizeof(int)) != 0) {
    error = errno;
  } else if (option.is_read_back &&
             get_option(socket, option.level, option.option) != option.value) {
    error = ENOPROTOOPT;
  }
  if (error == 0) return absl::OkStatus();
  return net::system_error(error, detail::concat("udp cannot set ", option.name), fix);
}

// A dual-stack socket applies the IPv4 option to its IPv4 peers, so both are set.
absl::Status set_in_each_family(const Socket& socket, const SocketOption& ipv4,
                                const SocketOption& ipv6) {
  absl::Status status;
  if (socket.family != net::Family::kIpv6) status.Update(set_option(socket, ipv4));
  if (socket.family != net::Family::kIpv4) status.Update(set_option(socket, ipv6));
  return status;
}

absl::Status set_traffic_class(const Socket& socket, int value) {
  return set_in_each_family(socket, {"IP_TOS", IPPROTO_IP, IP_TOS, value},
                            {"IPV6_TCLASS", IPPROTO_IPV6, IPV6_TCLASS, value});
}

absl::Status enable_ecn(const Socket& socket, int traffic_class) {
  // Switches mark ECT packets instead of dropping them, so send ECT only if marks can be read.
  const absl::Status status = set_reads_marks(socket, true);
  return status.ok() ? set_traffic_class(socket, traffic_class | IPTOS_ECN_ECT0) : status;
}

// Each message carries its own segment size. The socket option is set only to probe for GSO.
absl::Status check_gso(const Socket& socket) {
  const absl::Status status =
      set_option(socket, {"UDP_SEGMENT", SOL_UDP, UDP_SEGMENT, 1024}, "udp_gso needs Linux 4.18");
  set_option(socket, {"UDP_SEGMENT", SOL_UDP, UDP_SEGMENT, 0}).IgnoreError();
  return status;
}

// Returns what the kernel granted, or if it does not say, its usual default.
int size_buffer(const Socket& socket, int option, int bytes) {
  constexpr int kUsualBytes = 212992;
  setsockopt(socket.fd.get(), SOL_SOCKET, option, &bytes, sizeof(bytes));
  const int granted = get_option(socket, SOL_SOCKET, option).value_or(0);
  return granted > 0 ? granted : kUsualBytes;
}

// A feature that the kernel lacks is an error only if the user asked for it.
absl::Status set_options(Socket& socket, Settings& settings) {
  absl::Status status;
  const auto try_feature = [&](const SettingSpec& spec, bool by_default, auto enable) {
    if (!settings.flag(spec, by_default)) return false;
    const absl::Status enabled = enable();
    if (settings.is_given(spec)) status.Update(enabled);
    return settings.flag(spec, enabled.ok());
  };

  const int buffer_bytes = static_cast<int>(settings.integer(kBufferBytes));
  socket.receive_buffer_bytes = size_buffer(socket, SO_RCVBUF, buffer_bytes);
  socket.send_buffer_bytes = size_buffer(socket, SO_SNDBUF, buffer_bytes);

  // Forbids IP fragmentation, so that the handshake detects a path MTU that is too small.
  set_in_each_family(socket, {"IP_MTU_DISCOVER", IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO},
                     {"IPV6_MTU_DISCOVER", IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO})
      .IgnoreError();

  const int traffic_class = static_cast<int>(settings.integer(kDscp) << 2);
  socket.has_ecn = try_feature(kEcn, true, [&] { return enable_ecn(socket, traffic_class); });
  socket.may_skip_marks = socket.has_ecn && !settings.is_given(kEcn);
  if (!socket.has_ecn) {
    const absl::Status set = set_traffic_class(socket, traffic_class);
    if (traffic_class != 0) status.Update(set);
  }

  // Timestamps add latency, and an endpoint that never sleeps knows arrival times from its polls.
  const bool spins = settings.is_given(kWaitSetting) && settings.text(kWaitSetting) == "spin";
  socket.has_timestamps = try_feature(kTimestamps, !spins, [&] {
    return set_option(socket, {"SO_TIMESTAMPNS", SOL_SOCKET, SO_TIMESTAMPNS, 1});
  });

  socket.has_gso = try_feature(kGso, true, [&] { return check_gso(socket); });
  // The first kernels with UDP_GRO cannot read it back, and it does no harm if it is ignored.
  socket.has_gro = try_feature(kGro, true, [&] {
    return set_option(socket, {"UDP_GRO", SOL_UDP, UDP_GRO, 1, false}, "udp_gro needs Linux 5.0");
  });

  const int usual_us = get_option(socket, SOL_SOCKET, SO_BUSY_POLL).value_or(0);
  const auto busy_poll_us = static_cast<int>(settings.integer(kBusyPollUs, usual_us));
  if (busy_poll_us != usual_us) {
    status.Update(set_option(socket, {"SO_BUSY_POLL", SOL_SOCKET, SO_BUSY_POLL, busy_poll_us},
                             "leave udp_busy_poll_us unset and use sysctl net.core.busy_read, or "
                             "run with CAP_NET_ADMIN"));
  }
  return status;
}

absl::Status bind_device(Socket& socket, Settings& settings) {
  if (!settings.is_given(kDeviceSetting)) return absl::OkStatus();
  socket.device = settings.text(kDeviceSetting);
  // The kernel would truncate a longer name.
  errno = ENODEV;
  if (socket.device.size() < IFNAMSIZ &&
      setsockopt(socket.fd.get(), SOL_SOCKET, SO_BINDTODEVICE, socket.device.data(),
                 socket.device.size()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return net::system_error(error, detail::concat("udp cannot use the device '", socket.device, "'"),
                           net::describe_interfaces());
}

}  // namespace

absl::StatusOr<Socket> open_socket(std::string_view address, Settings& settings) {
  absl::StatusOr<net::DatagramSocket> created = net::DatagramSocket::create(address);
  if (!created.ok()) return created.status();
  Socket socket{*std::move(created)};
  absl::Status status = set_options(socket, settings);
  if (status.ok()) status = bind_device(socket, settings);
  if (status.ok()) status = socket.bind("udp");
  if (!status.ok()) return status;
  return socket;
}

absl::Status set_reads_marks(const Socket& socket, bool reads) {
  return set_in_each_family(socket, {"IP_RECVTOS", IPPROTO_IP, IP_RECVTOS, int{reads}},
                            {"IPV6_RECVTCLASS", IPPROTO_IPV6, IPV6_RECVTCLASS, int{reads}});
}

// Unlike SO_RXQ_OVFL, SO_MEMINFO costs nothing per datagram, and is current without a new one.
std::uint32_t kernel_drops(const Socket& socket) {
  using Meminfo = std::array<std::uint32_t, SK_MEMINFO_VARS>;
  return get_option<Meminfo>(socket, SOL_SOCKET, SO_MEMINFO).value_or(Meminfo())[SK_MEMINFO_DROPS];
}

}  // namespace rpc::udp
