#include "benchmarks/rpc-bench/config/process_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "benchmarks/rpc-bench/config/text_file.h"

namespace rpc::bench {
namespace {

constexpr int kLastPort = 65535;

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

void append_process(std::vector<ListedProcess>& list, ListedProcess process) {
  if (list.size() == kMaxThreads) throw BadUsage("more than {} processes are listed", kMaxThreads);
  for (const ListedProcess& other : list) {
    if (other.address == process.address) {
      throw BadUsage("{} is listed twice", process.address.text());
    }
  }
  list.push_back(std::move(process));
}

ListedProcess parse_process_line(const Words& words) {
  if (words.size() < 2 || words.size() > 3) {
    throw BadUsage("expected 'hostname port numa_node', not '{}'", fmt::join(words, " "));
  }
  const auto number = [](std::string_view name, int min, int max, const std::string& text) {
    return static_cast<int>(
        std::get<std::int64_t>(parse_value(integer_flag(name, "", min, max), text)));
  };
  ListedProcess process{{without_brackets(words[0]), number("the port", 1, kLastPort, words[1])}};
  if (words.size() == 3) process.numa_node = number("the NUMA node", 0, 63, words[2]);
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
  const std::string host = text.substr(0, colon);
  HostAndPort parsed{without_brackets(host)};
  if (parsed.host == host && host.find(':') != std::string::npos) return std::nullopt;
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
    read_lines(path, read_text_file(path),
               [&](const Words& words) { append_process(list, parse_process_line(words)); });
  }
  if ((!hosts.empty() || !path.empty()) && list.size() < 2) {
    throw BadUsage("{} must list at least two processes", path.empty() ? "--hosts" : path);
  }
  return list;
}

}  // namespace rpc::bench
