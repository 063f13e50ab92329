// The process at the other end of a Unix socket.
#pragma once

#include <sys/types.h>

#include "lib/base/file_descriptor.h"

namespace rpc::shm {

/// `process_vm_readv` and `process_vm_writev` name a process by its id, which passes to a stranger
/// once it has exited. A pidfd does not, so each copy is checked against one.
class PeerProcess {
 public:
  explicit PeerProcess(int socket);

  bool is_same_user() const { return is_same_user_; }
  /// 0 if the process runs as another user, or is outside this PID namespace.
  pid_t id() const { return id_; }

  /// Opens the pidfd unless it is open, and returns whether it now is. This waits for the first
  /// copy, so that a peer that sends only small messages takes no second descriptor.
  bool watch(int socket);
  /// `watch` must have succeeded. Any thread.
  bool has_exited() const;

 private:
  bool is_same_user_ = false;
  pid_t id_ = 0;
  net::FileDescriptor pidfd_;
};

}  // namespace rpc::shm
