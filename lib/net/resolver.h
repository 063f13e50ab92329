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

/// Resolves `address`, whose host must not be empty, to at least one IP address. IPv4 comes first,
/// so that a server and its clients prefer the same one. It blocks on the system's resolver for a
/// name, so it suits only the opening of a transport.
absl::StatusOr<std::vector<SocketAddress>> resolve_all_blocking(const HostPort& address,
                                                                Family family);

/// Picks the address to listen on: the first that is local to this host, or else the first.
absl::StatusOr<SocketAddress> resolve_blocking(const HostPort& address, Family family);

/// Runs each name look-up on its own detached thread, and caches the results. Not thread-safe.
class Resolver {
 public:
  /// The limit on concurrent look-ups. Numeric addresses and cached names never wait for it.
  static constexpr std::size_t kMaxLookUps = 32;
  static constexpr std::size_t kMaxNames = 1024;
  /// How long a result is cached after its first use. Long enough to serve all the sessions that
  /// wait for it, and short enough that a peer that moved is found before a handshake gives up.
  static constexpr Duration kLifetime = std::chrono::seconds(1);
  /// How long a result may wait for its first use, since the endpoint may not poll for a while.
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
