// Passes bytes with a descriptor over a Unix socket.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <span>

#include "lib/base/file_descriptor.h"
#include "librpc/types.h"

namespace rpc::shm {

/// A message with room for exactly one descriptor.
class FileMessage {
 public:
  /// Each of these two returns what its system call does.
  static ssize_t send(int socket, Bytes bytes, const net::FileDescriptor& file) {
    FileMessage message({const_cast<std::byte*>(bytes.data()), bytes.size()});
    cmsghdr* const rights = CMSG_FIRSTHDR(&message.header_);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    const int fd = file.get();
    std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    return sendmsg(socket, &message.header_, MSG_NOSIGNAL);
  }

  /// A read stops after bytes that were sent with a descriptor, so `file` belongs to the last byte.
  static ssize_t receive(int socket, std::span<std::byte> bytes, net::FileDescriptor& file) {
    FileMessage message(bytes);
    const ssize_t length = recvmsg(socket, &message.header_, MSG_CMSG_CLOEXEC);
    const cmsghdr* const rights = length > 0 ? CMSG_FIRSTHDR(&message.header_) : nullptr;
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
      file = net::FileDescriptor(fd);
    }
    return length;
  }

  FileMessage(const FileMessage&) = delete;
  FileMessage& operator=(const FileMessage&) = delete;

 private:
  explicit FileMessage(std::span<std::byte> bytes) : piece_{bytes.data(), bytes.size()} {
    header_.msg_iov = &piece_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec piece_;
  msghdr header_{};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control_{};
};

/// Gets the credentials of the socket's peer. Returns false if the kernel does not give them.
inline bool find_credentials(int socket, ucred& peer) {
  // No user has this id, in case a sandbox reports success and fills in nothing.
  peer = {.pid = 0, .uid = static_cast<uid_t>(-1), .gid = 0};
  socklen_t length = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
}

}  // namespace rpc::shm
