#include "transports/shm/control_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <random>

#include "lib/net/system_error.h"
#include "transports/shm/unix_socket.h"

namespace rpc::shm {
namespace {

constexpr std::uint32_t kFirstFreePort = 32768;
constexpr std::uint32_t kFreePorts = 65536 - kFirstFreePort;

struct SocketName {
  explicit SocketName(std::uint16_t port) {
    // The leading zero byte in `sun_path` makes the name abstract.
    const std::string name = detail::concat("librpc-shm:", port);
    length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], name.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t length = 0;
};

/// Sent together with the descriptor of the rings.
struct HandshakeMessage {
  std::uint32_t version = 0;
  std::uint32_t port = 0;
};

std::string_view fix_for(int error) {
  if (error == EMFILE) return "each peer takes a descriptor, so raise ulimit -n";
  return error == EADDRINUSE ? "stop the program that has it, or choose another port" : "";
}

absl::StatusOr<net::FileDescriptor> unix_socket() {
  net::FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return net::system_error(errno, "cannot open a Unix socket", fix_for(errno));
  return socket;
}

}  // namespace

absl::StatusOr<ControlSocket> ControlSocket::listen(std::uint16_t port, bool allow_other_users) {
  absl::StatusOr<net::FileDescriptor> socket = unix_socket();
  if (!socket.ok()) return socket.status();
  ControlSocket control_socket;
  control_socket.listener_ = *std::move(socket);
  control_socket.allow_other_users_ = allow_other_users;

  const std::uint32_t start = std::random_device()() % kFreePorts;
  int error = EADDRINUSE;
  for (std::uint32_t tried = 0; error == EADDRINUSE && tried < (port != 0 ? 1 : kFreePorts);
       ++tried) {
    control_socket.port_ = port != 0 ? port : kFirstFreePort + (start + tried) % kFreePorts;
    const SocketName name(control_socket.port_);
    if (::bind(control_socket.fd(), name.get(), name.length) == 0 &&
        ::listen(control_socket.fd(), SOMAXCONN) == 0) {
      return control_socket;
    }
    error = errno;
  }
  return net::system_error(error, detail::concat("shm cannot listen on port ", port),
                           fix_for(error));
}

absl::StatusOr<net::FileDescriptor> ControlSocket::dial(std::uint16_t port) const {
  absl::StatusOr<net::FileDescriptor> socket = unix_socket();
  if (!socket.ok()) return socket;
  const SocketName name(port);
  if (::connect(socket->get(), name.get(), name.length) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN) return net::FileDescriptor();
    return net::system_error(errno, "cannot connect to the peer's Unix socket");
  }
  if (absl::Status allowed = check_user(*socket); !allowed.ok()) return allowed;
  return socket;
}

absl::StatusOr<net::FileDescriptor> ControlSocket::accept() const {
  net::FileDescriptor socket(accept4(fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    if (errno == EAGAIN) return socket;
    return net::system_error(errno, "cannot accept its connection", fix_for(errno));
  }
  if (absl::Status allowed = check_user(socket); !allowed.ok()) return allowed;
  return socket;
}

absl::Status ControlSocket::check_user(const net::FileDescriptor& socket) const {
  if (allow_other_users_) return absl::OkStatus();
  ucred peer{};
  if (!find_credentials(socket.get(), peer)) {
    return net::system_error(errno, "cannot tell the peer's user",
                             "to do without, turn on shm_allow_other_users at both");
  }
  if (peer.uid == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(
      detail::concat("the peer runs as user ", peer.uid, ", and this endpoint as user ", geteuid(),
                     "; to let them share memory, turn on shm_allow_other_users at both"));
}

absl::Status ControlSocket::send_handshake(const net::FileDescriptor& socket,
                                           const net::FileDescriptor& file) const {
  const HandshakeMessage body{.version = kLayoutVersion, .port = port_};
  // EPIPE is ignored, since the next read detects the hang-up as it does any other.
  if (FileMessage::send(socket.get(), std::as_bytes(std::span(&body, 1)), file) < 0 &&
      errno != EPIPE) {
    return net::system_error(errno, "cannot pass shared memory to the peer");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Handshake>> ControlSocket::read_handshake(
    const net::FileDescriptor& socket) {
  HandshakeMessage body;
  net::FileDescriptor file;
  const ssize_t length =
      FileMessage::receive(socket.get(), std::as_writable_bytes(std::span(&body, 1)), file);
  if (length < 0 && errno == EAGAIN) return std::nullopt;
  if (length <= 0) return absl::UnavailableError("it left without a greeting");

  if (length != sizeof(body) || body.version != kLayoutVersion) {
    return absl::FailedPreconditionError(
        detail::concat("its rings are of version ", body.version, ", not ", kLayoutVersion));
  }
  if (!file) {
    return absl::UnavailableError(detail::concat("its memory did not arrive; ", fix_for(EMFILE)));
  }
  const absl::StatusOr<Mapping> mapping = map_shared_file(file, PeerAccess::kReadAndWrite);
  if (!mapping.ok()) return mapping.status();
  absl::StatusOr<Segment> segment = to_segment(*mapping);
  if (!segment.ok()) return segment.status();
  return Handshake{*std::move(segment), static_cast<std::uint16_t>(body.port)};
}

}  // namespace rpc::shm
