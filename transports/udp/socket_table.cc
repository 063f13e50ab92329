#include "transports/udp/socket_table.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <net/if.h>

#include <cerrno>

namespace rpc::udp {

SocketTable::SocketTable(const Socket& socket)
    : netlink_(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)),
      device_index_(socket.device.empty() ? 0 : if_nametoindex(socket.device.c_str())) {
  // Without udp_diag the kernel finds not even this socket, and tries to load the module each time.
  if (find(socket.local) != Presence::kPresent) netlink_.reset();
}

Presence SocketTable::find(const net::SocketAddress& peer) const {
  if (!netlink_) return Presence::kUnknown;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 request;
  } question{};
  question.header.nlmsg_len = sizeof(question);
  question.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  question.header.nlmsg_flags = NLM_F_REQUEST;
  question.request.sdiag_family = peer.is_ipv4() ? AF_INET : AF_INET6;
  question.request.sdiag_protocol = IPPROTO_UDP;
  // For UDP, the kernel reads this as the header of an arriving datagram.
  inet_diag_sockid& id = question.request.id;
  const std::span<const std::byte> ip = peer.ip_bytes();
  std::memcpy(id.idiag_dst, ip.data(), ip.size());
  id.idiag_dport = htons(peer.port);
  id.idiag_if = peer.scope_id != 0 ? peer.scope_id : device_index_;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    int error;
  } answer{};
  // The kernel queues its one answer before `send` returns. What does not fit here is discarded.
  if (send(netlink_.get(), &question, sizeof(question), 0) < 0 ||
      recv(netlink_.get(), &answer, sizeof(answer), 0) < 0) {
    return Presence::kUnknown;
  }
  if (answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY) return Presence::kPresent;
  return answer.error == -ENOENT ? Presence::kAbsent : Presence::kUnknown;
}

}  // namespace rpc::udp
