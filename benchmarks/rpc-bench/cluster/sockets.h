// Stream sockets for a host list. An address here is numeric text, such as "10.0.0.1" or "::1".
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

namespace rpc::bench {

/// Resolves a host name. The list is empty if the name is unknown.
std::vector<std::string> addresses_of(const std::string& host);

bool is_loopback(const std::string& address);

/// Whether it is loopback, or belongs to an interface of this host.
bool is_own(const std::string& address);

/// The address from which this host reaches `address`. Empty if there is no route.
std::string source_towards(const std::string& address);

/// The address at the other end of a TCP socket. Empty if it has gone.
std::string peer_address(int socket);

/// Whether the other end of a Unix socket belongs to this process's user.
bool is_same_user(int socket);

class SocketAddress {
 public:
  SocketAddress(const std::string& address, int port);

  /// An abstract Unix socket, which only this host can reach.
  explicit SocketAddress(const std::string& name);

  /// Each returns a socket, or -1 with `errno` set. A connection starts from the first of `sources`
  /// that can be used, if any can.
  int listen() const;
  int connect(const std::vector<std::string>& sources) const;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

}  // namespace rpc::bench
