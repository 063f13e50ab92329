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

  /// Whether the host stands for the same address on every machine. A machine's own name often
  /// resolves to loopback there, so it is no good for listening on.
  bool is_literal() const;

  bool is_loopback() const {
    return host == "localhost" || host == "::1" || host.starts_with("127.");
  }
};

/// Nothing unless `text` is `host:port` or `[IPv6]:port`.
std::optional<HostAndPort> parse_host_and_port(const std::string& text);

struct ListedProcess {
  HostAndPort address;
  std::optional<int> numa_node = {};
};

/// Empty if neither flag is given. Throws `BadUsage`.
std::vector<ListedProcess> read_process_list(const Config& config);

}  // namespace rpc::bench
