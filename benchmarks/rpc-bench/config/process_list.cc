#include "benchmarks/rpc-bench/config/process_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/config/typed_file.h"
#include "benchmarks/rpc-bench/config/usage.h"

namespace rpc::bench {
namespace {

constexpr int kLastPort = 65535;

void append_process(std::vector<ListedProcess>& list, ListedProcess process) {
  if (list.size() == kMaxThreads) throw BadUsage("more than {} processes are listed", kMaxThreads);
  for (const ListedProcess& other : list) {
    if (other.address.port == process.address.port && other.address.host == process.address.host) {
      throw BadUsage("{} is listed twice", process.address.text());
    }
  }
  list.push_back(std::move(process));
}

ListedProcess parse_process_line(const std::vector<std::string>& words) {
  if (words.size() < 2 || words.size() > 3) {
    throw BadUsage("expected 'hostname port numa_node', not '{}'", fmt::join(words, " "));
  }
  ListedProcess process{{words[0]}};
  if (words[0].starts_with('[') && words[0].ends_with(']')) {
    process.address.host = words[0].substr(1, words[0].size() - 2);
  }
  int& port = process.address.port;
  if (!absl::SimpleAtoi(words[1], &port) || port < 1 || port > kLastPort) {
    throw BadUsage("the port must be from 1 to {}, not '{}'", kLastPort, words[1]);
  }
  int node = 0;
  if (words.size() == 2) return process;
  if (!absl::SimpleAtoi(words[2], &node) || node < 0 || node > 63) {
    throw BadUsage("the NUMA node must be from 0 to 63, not '{}'", words[2]);
  }
  process.numa_node = node;
  return process;
}

}  // namespace

std::string HostAndPort::text() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool HostAndPort::is_literal() const {
  return host == "localhost" || host.find(':') != std::string::npos ||
         host.find_first_not_of("0123456789.") == std::string::npos;
}

std::optional<HostAndPort> parse_host_and_port(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) return std::nullopt;
  HostAndPort parsed{text.substr(0, colon)};
  if (parsed.host.starts_with('[') && parsed.host.ends_with(']')) {
    parsed.host = parsed.host.substr(1, colon - 2);
  } else if (parsed.host.find(':') != std::string::npos) {
    return std::nullopt;
  }
  const bool is_number = absl::SimpleAtoi(text.substr(colon + 1), &parsed.port);
  if (!is_number || parsed.port < 0 || parsed.port > kLastPort) return std::nullopt;
  return parsed;
}

std::vector<ListedProcess> read_process_list(const Config& config) {
  const std::string hosts = config.text("hosts");
  const std::string path = config.text("process_file");
  if (!hosts.empty() && !path.empty()) throw BadUsage("give --hosts or --process_file, not both");
  std::vector<ListedProcess> list;
  for (const absl::string_view part : absl::StrSplit(hosts, ',', absl::SkipWhitespace())) {
    const std::string text(absl::StripAsciiWhitespace(part));
    const std::optional<HostAndPort> address = parse_host_and_port(text);
    if (!address || address->port == 0) throw BadUsage("--hosts: '{}' is not host:port", text);
    append_process(list, {*address});
  }
  if (!path.empty()) {
    read_lines(path, read_text_file(path), [&](const std::vector<std::string>& words) {
      append_process(list, parse_process_line(words));
    });
  }
  if ((!hosts.empty() || !path.empty()) && list.size() < 2) {
    throw BadUsage("{} must list at least two processes", path.empty() ? "--hosts" : path);
  }
  return list;
}

}  // namespace rpc::bench
