// Stream sockets for a host list. An address here is numeric text, such as "10.0.0.1" or "::1".
#pragma once

#include <absl/cleanup/cleanup.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/config/process_list.h"

namespace rpc::bench {

inline std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> look_up(const std::string& host,
                                                                  int port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

inline std::string numeric_text(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

/// The address at one end of an IP socket. Empty if that end has gone.
inline std::string end_of(int socket, decltype(&getsockname) get_end) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return get_end(socket, address, &size) == 0 ? numeric_text(address) : "";
}

/// Resolves a host name. The list is empty if the name is unknown.
inline std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> addresses;
  const auto found = look_up(host, 0);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(numeric_text(entry->ai_addr));
  }
  return addresses;
}

/// Whether it is loopback, or belongs to an interface of this host.
inline bool is_own(const std::string& address) {
  if (address.empty()) return false;
  ifaddrs* interfaces = nullptr;
  getifaddrs(&interfaces);
  const absl::Cleanup free_interfaces = [interfaces] { freeifaddrs(interfaces); };
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && numeric_text(entry->ifa_addr) == address) return true;
  }
  return is_loopback(address);
}

/// Whether the other end of a Unix socket belongs to this process's user.
inline bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

class SocketAddress {
 public:
  SocketAddress(const std::string& address, int port) {
    if (const auto found = look_up(address, port)) {
      size_ = found->ai_addrlen;
      std::memcpy(&storage_, found->ai_addr, size_);
    }
  }

  /// An abstract Unix socket, which only this host can reach.
  explicit SocketAddress(const std::string& name) {
    auto& local = reinterpret_cast<sockaddr_un&>(storage_);
    local.sun_family = AF_UNIX;
    const std::size_t length = name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  /// Returns a socket, or -1 with `errno` set.
  int listen() const {
    const int listener = open_stream(SOCK_NONBLOCK);
    if (listener < 0) return -1;
    const bool listens = bind(listener, get(), size_) == 0 && ::listen(listener, SOMAXCONN) == 0;
    return listens ? listener : close_and_fail(listener);
  }

  /// The same. The connection starts from the first of `sources` that can be used, if any can.
  int connect(const std::vector<std::string>& sources) const {
    const int attempt = open_stream(0);
    if (attempt < 0) return -1;
    const timeval one_try{.tv_sec = 1, .tv_usec = 0};
    setsockopt(attempt, SOL_SOCKET, SO_SNDTIMEO, &one_try, sizeof(one_try));
    for (const std::string& source : sources) {
      const SocketAddress own(source, 0);
      if (bind(attempt, own.get(), own.size_) == 0) break;
    }
    return ::connect(attempt, get(), size_) == 0 ? attempt : close_and_fail(attempt);
  }

  /// The address from which this host reaches this one. Empty if there is no route.
  std::string source() const {
    // Connecting a datagram socket chooses a route, and sends nothing.
    const int probe = socket(storage_.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0) return "";
    const absl::Cleanup close_probe = [probe] { close(probe); };
    return ::connect(probe, get(), size_) == 0 ? end_of(probe, getsockname) : "";
  }

 private:
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }

  // An accepted socket inherits the options from its listener.
  int open_stream(int flags) const {
    const int stream = socket(storage_.ss_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (stream < 0) return -1;
    const int on = 1;
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    return stream;
  }

  static int close_and_fail(int socket) {
    const int error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(socket);
    errno = error;
    return -1;
  }

  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

}  // namespace rpc::bench
