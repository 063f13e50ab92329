#include "lib/net/datagram_socket.h"

#include "lib/net/placement.h"
#include "lib/net/system_error.h"

namespace rpc::net {
namespace {

FileDescriptor new_socket(int domain) {
  return FileDescriptor(::socket(domain, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Returns an invalid descriptor if IPv6 is absent, or if a sandbox forbids dual-stack sockets.
FileDescriptor new_dual_stack_socket() {
  FileDescriptor socket = new_socket(AF_INET6);
  int only = 0;
  if (setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, sizeof(only)) != 0) only = 1;
  socklen_t length = sizeof(only);
  getsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, &length);
  return only == 0 ? std::move(socket) : FileDescriptor();
}

std::string fix_for_bind(int error) {
  if (error == EADDRINUSE) return "stop the program that has it, or choose another port";
  if (error == EACCES) return "choose a port above 1023";
  return describe_interfaces();
}

}  // namespace

absl::StatusOr<DatagramSocket> DatagramSocket::create(std::string_view address) {
  const absl::StatusOr<HostPort> parsed = parse_local_address(address);
  if (!parsed.ok()) return parsed.status();
  DatagramSocket socket{.local = {.port = parsed->port}};
  if (!parsed->host.empty()) {
    const auto local = resolve_blocking(*parsed, Family::kAny);
    if (!local.ok()) return local.status();
    socket.local = *local;
  }
  if (socket.local.is_wildcard() && !socket.local.is_ipv4()) {
    socket.fd = new_dual_stack_socket();
    if (socket.fd) return socket;
    if (parsed->host.empty()) socket.local = SocketAddress::from_ipv4({}, parsed->port);
  }
  socket.family = socket.local.is_ipv4() ? Family::kIpv4 : Family::kIpv6;
  socket.fd = new_socket(socket.local.is_ipv4() ? AF_INET : AF_INET6);
  if (!socket.fd) return system_error(errno, "cannot open a UDP socket");
  return socket;
}

absl::Status DatagramSocket::bind(std::string_view transport) {
  KernelAddress kernel{};
  socklen_t length = local.to_kernel(kernel);
  if (::bind(fd.get(), &kernel.any, length) != 0 ||
      getsockname(fd.get(), &kernel.any, &length) != 0) {
    const int error = errno;
    return system_error(error, detail::concat(transport, " cannot listen on ", to_string(local)),
                        fix_for_bind(error));
  }
  local = SocketAddress::from_kernel(kernel);
  return absl::OkStatus();
}

}  // namespace rpc::net
