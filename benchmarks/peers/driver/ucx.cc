#include "benchmarks/peers/driver/ucx.h"

#include <absl/strings/str_split.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmath>

#include "benchmarks/common/child.h"

namespace rpc::peers {
namespace {

std::string free_tcp_port() {
  const int probe = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  sockaddr_in address{AF_INET, 0, {}, {}};
  socklen_t length = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  checked(bind(probe, generic, length), "bind");
  checked(getsockname(probe, generic, &length), "getsockname");
  close(probe);
  return std::to_string(ntohs(address.sin_port));
}

// The output is a line of names and a line of numbers.
double column(const std::string& output, const std::string& name) {
  const std::vector<std::string> lines = absl::StrSplit(output, '\n', absl::SkipEmpty());
  if (lines.size() >= 2) {
    const std::vector<std::string> names = absl::StrSplit(lines[lines.size() - 2], ',');
    const std::vector<std::string> values = absl::StrSplit(lines.back(), ',');
    for (std::size_t index = 0; index < names.size() && index < values.size(); ++index) {
      if (names[index] == name) return std::stod(values[index]);
    }
  }
  throw std::runtime_error("ucx_perftest printed no " + name + ":\n" + output);
}

}  // namespace

Sample run_ucx(const UcxTest& test, const Conditions& conditions) {
  const std::string port = free_tcp_port();
  const auto command = [&](int cpu, const std::vector<std::string>& rest) {
    std::vector<std::string> words = {"env",
                                      "UCX_TLS=" + test.transports,
                                      "UCX_NET_DEVICES=lo",
                                      "stdbuf",
                                      "-oL",
                                      "ucx_perftest",
                                      "-p",
                                      port,
                                      "-c",
                                      std::to_string(cpu)};
    words.insert(words.end(), rest.begin(), rest.end());
    return words;
  };
  const auto iterations = [&](int ms) {
    return std::to_string(std::lround(test.iterations_per_ms * ms) + 1);
  };

  bench::Child server(command(conditions.cpus[0], {}));
  for (std::string line; !line.starts_with("Waiting for connection");) {
    const std::optional<std::string> next = server.read_line();
    if (!next) throw std::runtime_error("ucx_perftest did not start; it is in ucx-utils");
    line = *next;
  }
  bench::Child client(command(
      conditions.cpus[1],
      {"127.0.0.1", "-t", test.test, "-s", std::to_string(test.message_bytes), "-n",
       iterations(conditions.test_ms), "-w", iterations(conditions.warmup_ms), "-v", "-f"}));
  const std::string output = client.finish();
  server.finish();
  // ucx_perftest reports half a round trip as its latency.
  if (test.test == "tag_lat") return {{Metric::kP50Us, 2 * column(output, "50.0_percentile_lat")}};
  const double per_second = column(output, "overall_mr");
  return {{Metric::kMillionsPerSecond, per_second / 1e6},
          {Metric::kGbps, per_second * test.message_bytes * 8e-9}};
}

}  // namespace rpc::peers
