#include "transports/dpdk/memif/unix_socket.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/un.h>

#include <cstring>
#include <vector>

#include "lib/net/system_error.h"

namespace rpc::dpdk {
namespace {

// Makes a socket, and binds or connects it.
net::FileDescriptor socket_at(const SocketName& name,
                              int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (name.path.size() >= sizeof(address.sun_path)) {
    errno = ENAMETOOLONG;
    return {};
  }
  name.path.copy(address.sun_path + (name.is_abstract ? 1 : 0), name.path.size());
  const auto length =
      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.path.size() + 1);
  net::FileDescriptor result(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (result && attach(result.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) {
    const int error = errno;
    result.reset();
    errno = error;
  }
  return result;
}

// A `msghdr` with one buffer, and room to pass one descriptor.
struct MessageHeader {
  MessageHeader(const std::byte* data, std::size_t size)
      : part{const_cast<std::byte*>(data), size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

absl::StatusOr<net::FileDescriptor> listen_on(const SocketName& name) {
  net::FileDescriptor listener = socket_at(name, bind);
  if (listener && listen(listener.get(), SOMAXCONN) == 0) return listener;
  const int error = errno;
  const absl::Status status = net::system_error(error, "cannot listen on the socket " + name.path);
  return error == EADDRINUSE ? absl::AlreadyExistsError(status.message()) : status;
}

net::FileDescriptor connect_to(const SocketName& name) { return socket_at(name, connect); }

net::FileDescriptor accept_from(int listener) {
  return net::FileDescriptor(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

ucred peer_of(int socket) {
  ucred peer{.pid = -1, .uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};
  socklen_t length = sizeof(peer);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer;
}

bool send_message(int socket, Bytes bytes, int descriptor) {
  MessageHeader msg(bytes.data(), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&msg.header);
  rights->cmsg_len = CMSG_LEN(sizeof(descriptor));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
  if (descriptor < 0) msg.header.msg_controllen = 0;
  return sendmsg(socket, &msg.header, MSG_NOSIGNAL) > 0;
}

std::optional<SocketMessage> receive_message(int socket) {
  SocketMessage message;
  MessageHeader msg(message.data.data(), message.data.size());
  const ssize_t size = recvmsg(socket, &msg.header, MSG_CMSG_CLOEXEC);
  if (size <= 0) return std::nullopt;
  message.size = static_cast<std::size_t>(size);
  const cmsghdr* rights = CMSG_FIRSTHDR(&msg.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len >= CMSG_LEN(sizeof(int))) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
    message.descriptor = net::FileDescriptor(descriptor);
  }
  return message;
}

StopSignal::StopSignal() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void StopSignal::raise() const { eventfd_write(event_.get(), 1); }

bool StopSignal::is_raised() const {
  pollfd event{.fd = event_.get(), .events = POLLIN, .revents = 0};
  return !event_ || poll(&event, 1, 0) > 0;
}

std::optional<int> StopSignal::wait_for(std::initializer_list<int> descriptors,
                                        std::chrono::milliseconds limit) const {
  if (!event_) return std::nullopt;
  std::vector<pollfd> watched = {{event_.get(), POLLIN, 0}};
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN, 0});
  while (poll(watched.data(), watched.size(), static_cast<int>(limit.count())) < 0) {
    if (errno != EINTR) return std::nullopt;
  }
  if (watched.front().revents != 0) return std::nullopt;
  for (const pollfd& entry : watched) {
    if (entry.revents != 0) return entry.fd;
  }
  return std::nullopt;
}

}  // namespace rpc::dpdk
