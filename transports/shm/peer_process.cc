#include "transports/shm/peer_process.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "transports/shm/unix_socket.h"

namespace rpc::shm {
namespace {

/// `SO_PEERPIDFD`, which the headers of kernels before 6.5 lack.
constexpr int kPeerPidfd = 77;

}  // namespace

// The id of another user's process is withheld: the kernel might let this side reach that process,
// but would not let the process reach this side.
PeerProcess::PeerProcess(int socket) {
  ucred peer{};
  is_same_user_ = find_credentials(socket, peer) && peer.uid == geteuid();
  if (is_same_user_) id_ = peer.pid;
}

bool PeerProcess::watch(int socket) {
  if (pidfd_ || id_ == 0) return static_cast<bool>(pidfd_);
  int pidfd = -1;
  socklen_t length = sizeof(pidfd);
  // An older kernel can only look up whichever process has the id now.
  if (getsockopt(socket, SOL_SOCKET, kPeerPidfd, &pidfd, &length) != 0 && errno == ENOPROTOOPT)
    pidfd = static_cast<int>(syscall(SYS_pidfd_open, id_, 0));
  pidfd_ = net::FileDescriptor(pidfd);
  return static_cast<bool>(pidfd_);
}

bool PeerProcess::has_exited() const {
  pollfd exit{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
  return poll(&exit, 1, 0) > 0;
}

}  // namespace rpc::shm
