#include "lib/service/server_endpoints.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "lib/base/text.h"

namespace rpc::detail {
namespace {

constexpr std::size_t kPortLimit = 65536;

/// A configured address, split into its port and everything before the port.
struct AddressPattern {
  explicit AddressPattern(const Endpoint& first) {
    const Setting setting = setting_of(first, "address");
    const std::string text =
        setting.source == SettingSource::kAutomatic ? "" : std::get<std::string>(setting.value);
    const std::size_t colon = text.rfind(':');
    const bool has_port = colon != std::string::npos && text.compare(colon, 3, "://") != 0;
    prefix = has_port ? text.substr(0, colon + 1) : text + ":";
    port = has_port ? std::stoul(text.substr(colon + 1)) : 0;
  }

  std::string prefix;
  /// 0 if any free port will do.
  std::size_t port = 0;
};

// Ports are derived from the address's port, so that a restarted server reuses them and can answer
// its old sessions with a Reset. They are above Linux's ephemeral range, and servers on
// neighbouring ports get separate blocks.
std::size_t derived_port(std::size_t address_port, std::size_t thread) {
  constexpr std::size_t kLowest = 61000;
  constexpr std::size_t kCount = kPortLimit - kLowest;
  constexpr std::size_t kBlock = 64;
  return kLowest + (address_port % (kCount / kBlock) * kBlock + thread - 1) % kCount;
}

/// Returns the port of any thread but the first. 0 means any free port.
absl::StatusOr<std::size_t> port_for(const ServerOptions& options, const AddressPattern& pattern,
                                     std::size_t address_number, std::size_t thread) {
  if (!options.first_thread_port) return pattern.port != 0 ? derived_port(pattern.port, thread) : 0;
  const std::size_t first = *options.first_thread_port;
  if (first == 0) return 0;
  const std::size_t port = first + address_number * (options.threads - 1) + thread - 1;
  if (port < kPortLimit) return port;
  return absl::InvalidArgumentError(concat("first_thread_port is ", first,
                                           ", which leaves too few ports for ", options.threads,
                                           " threads"));
}

}  // namespace

Setting setting_of(const Endpoint& endpoint, std::string_view name) {
  const std::vector<Setting> settings = endpoint.settings();
  return *std::ranges::find(settings, name, &Setting::name);
}

absl::StatusOr<std::vector<Endpoint>> open_endpoints(const ServerOptions& options,
                                                     std::size_t address_number,
                                                     ServerPlatform& platform) {
  Options own = options.endpoint;
  if (address_number != 0) {
    own.address = options.more_addresses[address_number - 1];
  } else if (options.address) {
    own.address = options.address;
  }
  absl::StatusOr<Endpoint> first = platform.open(0, own);
  if (!first.ok()) return first.status();
  const AddressPattern pattern(*first);
  std::vector<Endpoint> endpoints;
  endpoints.push_back(*std::move(first));

  for (std::size_t thread = 1; thread < options.threads; ++thread) {
    const absl::StatusOr<std::size_t> port = port_for(options, pattern, address_number, thread);
    if (!port.ok()) return port.status();
    own.address = concat(pattern.prefix, *port);
    absl::StatusOr<Endpoint> next = platform.open(thread, own);
    if (!next.ok() && *port != 0 && !options.first_thread_port) {
      own.address = concat(pattern.prefix, 0);
      next = platform.open(thread, own);
    }
    if (!next.ok()) {
      return absl::Status(next.status().code(),
                          concat("server thread ", thread, ": ", next.status().message()));
    }
    endpoints.push_back(*std::move(next));
  }
  if (endpoints.size() == 1) return endpoints;

  std::vector<Endpoint*> group;
  group.reserve(endpoints.size());
  for (Endpoint& endpoint : endpoints) group.push_back(&endpoint);
  if (absl::Status status = Endpoint::share_sessions(group); !status.ok()) return status;
  return endpoints;
}

}  // namespace rpc::detail
