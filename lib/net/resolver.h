// Turns `host:port` into IP addresses without blocking the endpoint.
#pragma once

#include <absl/status/statusor.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/net/host_port.h"
#include "lib/net/socket_address.h"
#include "librpc/types.h"

namespace rpc::net {

/// The addresses that a transport can use.
enum class Family : std::uint8_t { kAny, kIpv4, kIpv6 };

/// The addresses of `address`, whose host is not empty. There is at least one. Those of IPv4 come
/// first, so that a server and its clients agree on the best. For a name it waits for the system's
/// resolver, so it suits only the opening of a transport.
absl::StatusOr<std::vector<SocketAddress>> resolve_all_blocking(const HostPort& address,
                                                                Family family);

/// The one to listen on: the first that this host has, or else the first.
absl::StatusOr<SocketAddress> resolve_blocking(const HostPort& address, Family family);

/// Runs each look-up of a name on a thread of its own, which nothing ever waits for. One thread at
/// a time may use it.
class Resolver {
 public:
  /// Further names wait for one of these to end. Numeric and remembered ones never wait.
  static constexpr std::size_t kMaxLookUps = 32;
  static constexpr std::size_t kMaxNames = 1024;
  /// From when an answer or an error is first used. Long enough to serve all the sessions that wait
  /// for it, and short enough that a peer that moved is found before a handshake gives up.
  static constexpr Duration kLifetime = std::chrono::seconds(1);
  /// How long one may wait for its first use, since the endpoint may not poll for a while.
  static constexpr Duration kMaxAge = std::chrono::seconds(3);

  using LookUp = std::function<absl::StatusOr<std::vector<SocketAddress>>(const HostPort&, Family)>;

  explicit Resolver(Family family = Family::kAny, LookUp look_up = resolve_all_blocking);

  /// As `Transport::look_up`.
  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now);

  /// As `Transport::resolve`: the best address, or nothing while the look-up is under way.
  absl::StatusOr<std::optional<SocketAddress>> resolve(std::string_view address, Time now);

 private:
  struct Answer;
  struct Name {
    /// Shared with the thread, which may outlive the resolver.
    std::shared_ptr<Answer> answer;
    Time asked_at;
    /// `kNever` until the answer has been seen.
    Time expiry = kNever;
  };

  /// Empty while the look-up is under way.
  absl::StatusOr<std::vector<SocketAddress>> addresses_of(std::string_view address, Time now);
  absl::Status start_look_up(const std::string& host, Time now);

  Family family_;
  LookUp look_up_;
  pid_t process_ = getpid();
  std::map<std::string, Name> names_;
  /// Each running look-up holds a copy, so the use count says how many there are.
  std::shared_ptr<const int> running_ = std::make_shared<const int>();
};

}  // namespace rpc::net
