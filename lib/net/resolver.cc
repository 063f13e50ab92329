#include "lib/net/resolver.h"

#include <netdb.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "lib/base/text.h"
#include "lib/net/detached_thread.h"
#include "lib/net/local_routes.h"

namespace rpc::net {
namespace {

using Addresses = std::vector<SocketAddress>;

absl::StatusOr<Addresses> require_family(const SocketAddress& address, Family family) {
  if (family == Family::kAny || address.is_ipv4() == (family == Family::kIpv4)) {
    return Addresses{address};
  }
  return absl::InvalidArgumentError(
      detail::concat(address.host(), " is an ", address.is_ipv4() ? "IPv4" : "IPv6",
                     " address, but this endpoint has only ", address.is_ipv4() ? "IPv6" : "IPv4"));
}

std::string describe_resolver_error(int error) {
  if (error == EAI_SYSTEM) return std::generic_category().message(errno);
  if (error == EAI_AGAIN) return "DNS did not answer, or failed; see /etc/resolv.conf";
  return gai_strerror(error);
}

}  // namespace

absl::StatusOr<Addresses> resolve_all_blocking(const HostPort& address, Family family) {
  if (const auto numeric = SocketAddress::from_numeric(address.host, address.port)) {
    return require_family(*numeric, family);
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  if (family != Family::kAny) hints.ai_family = family == Family::kIpv4 ? AF_INET : AF_INET6;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), nullptr, &hints, &found); error != 0) {
    const std::string reason = describe_resolver_error(error);
    return absl::NotFoundError(
        detail::concat("cannot resolve the host '", address.host, "': ", reason));
  }
  Addresses addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    KernelAddress kernel{};
    std::memcpy(&kernel, entry->ai_addr, std::min<std::size_t>(entry->ai_addrlen, sizeof(kernel)));
    SocketAddress each = SocketAddress::from_kernel(kernel);
    each.port = address.port;
    const auto first_ipv6 = std::ranges::find_if_not(addresses, &SocketAddress::is_ipv4);
    addresses.insert(each.is_ipv4() ? first_ipv6 : addresses.end(), each);
  }
  freeaddrinfo(found);
  return addresses;
}

absl::StatusOr<SocketAddress> resolve_blocking(const HostPort& address, Family family) {
  const absl::StatusOr<Addresses> addresses = resolve_all_blocking(address, family);
  if (!addresses.ok()) return addresses.status();
  if (addresses->size() > 1) {
    LocalRoutes routes;
    for (const SocketAddress& candidate : *addresses) {
      if (routes.contains(candidate)) return candidate;
    }
  }
  return addresses->front();
}

struct Resolver::Answer {
  /// Set with release order once the other fields are written.
  std::atomic<bool> ready = false;
  absl::StatusOr<Addresses> addresses;
  Duration took{};
};

Resolver::Resolver(Family family, LookUp look_up) : family_(family), look_up_(std::move(look_up)) {}

absl::StatusOr<std::vector<std::string>> Resolver::look_up(std::string_view address, Time now) {
  const absl::StatusOr<Addresses> addresses = addresses_of(address, now);
  if (!addresses.ok()) return addresses.status();
  std::vector<std::string> texts(addresses->size());
  std::ranges::transform(*addresses, texts.begin(),
                         [](const SocketAddress& found) { return to_string(found); });
  return texts;
}

absl::StatusOr<std::optional<SocketAddress>> Resolver::resolve(std::string_view address, Time now) {
  const absl::StatusOr<Addresses> addresses = addresses_of(address, now);
  if (!addresses.ok()) return addresses.status();
  if (addresses->empty()) return std::nullopt;
  return addresses->front();
}

absl::StatusOr<Addresses> Resolver::addresses_of(std::string_view address, Time now) {
  const absl::StatusOr<HostPort> peer = parse_peer_address(address);
  if (!peer.ok()) return peer.status();
  if (const auto numeric = SocketAddress::from_numeric(peer->host, peer->port)) {
    return require_family(*numeric, family_);
  }

  // The child of a fork has no look-up threads, so the pending look-ups would never finish.
  if (const pid_t process = getpid(); std::exchange(process_, process) != process) {
    names_.clear();
    running_ = std::make_shared<const int>();
  }
  if (const auto found = names_.find(peer->host); found != names_.end()) {
    Name& name = found->second;
    if (!name.answer->ready.load(std::memory_order_acquire)) return Addresses();
    if (name.expiry == kNever) {
      const Time answered_at = name.asked_at + name.answer->took;
      name.expiry = std::min(now + kLifetime, answered_at + kMaxAge);
    }
    if (now < name.expiry) {
      absl::StatusOr<Addresses> addresses = name.answer->addresses;
      if (!addresses.ok()) return addresses;
      for (SocketAddress& each : *addresses) each.port = peer->port;
      return addresses;
    }
  }
  if (absl::Status started = start_look_up(peer->host, now); !started.ok()) return started;
  return Addresses();
}

absl::Status Resolver::start_look_up(const std::string& host, Time now) {
  if (std::cmp_greater(running_.use_count(), kMaxLookUps)) return absl::OkStatus();
  if (names_.size() >= kMaxNames && !names_.contains(host)) {
    names_.erase(std::ranges::min_element(names_, {}, [](const auto& entry) {
      return std::pair(!entry.second.answer->ready.load(), entry.second.expiry);
    }));
  }

  auto answer = std::make_shared<Answer>();
  absl::Status started = start_detached_thread(
      detail::concat("resolve '", host, "'"),
      [answer, host, family = family_, look_up = look_up_, running = running_] {
        const auto start = std::chrono::steady_clock::now();
        answer->addresses = look_up({.host = host}, family);
        answer->took = std::chrono::steady_clock::now() - start;
        answer->ready.store(true, std::memory_order_release);
      });
  if (!started.ok()) return started;
  names_[host] = {.answer = std::move(answer), .asked_at = now};
  return absl::OkStatus();
}

}  // namespace rpc::net
