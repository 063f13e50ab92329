// Where the processes of a run are, from --hosts or --process_file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/config/config.h"

namespace rpc::bench {

struct HostAndPort {
  /// An IPv6 address has no brackets here.
  std::string host;
  int port = 0;

  std::string text() const;

  bool operator==(const HostAndPort&) const = default;

  /// Whether the host means the same address on every machine. A host name does not: a machine
  /// often resolves its own name to loopback, where peers cannot reach it.
  bool is_literal() const;
};

inline bool is_loopback(const std::string& address) {
  return address == "localhost" || address == "::1" || address.starts_with("127.");
}

/// Returns nothing unless `text` is `host:port` or `[IPv6]:port`.
std::optional<HostAndPort> parse_host_and_port(const std::string& text);

struct ListedProcess {
  HostAndPort address;
  std::optional<int> numa_node = {};
};

/// The list is empty if neither flag is given. Throws `BadUsage`.
std::vector<ListedProcess> read_process_list(const Config& config);

}  // namespace rpc::bench
