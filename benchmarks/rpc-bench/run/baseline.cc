#include "benchmarks/rpc-bench/run/baseline.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "benchmarks/rpc-bench/cluster/child.h"
#include "benchmarks/rpc-bench/config/typed_file.h"
#include "report/report.h"

namespace rpc::bench {
namespace {

std::string output_of(const std::vector<std::string>& command, Duration patience) {
  const int output = memfd_create("rpc-floor", MFD_CLOEXEC);
  const absl::Cleanup close_output = [output] { close(output); };
  if (Child(command, output, STDOUT_FILENO).end(patience) != 0) {
    throw std::runtime_error(fmt::format("the baseline failed: {}", fmt::join(command, " ")));
  }
  return read_text_file(fmt::format("/proc/self/fd/{}", output));
}

}  // namespace

EchoLoad::EchoLoad(const Plan& plan) {
  const Traffic& traffic = plan.traffic.front();
  const Duration longest = std::chrono::seconds(2);
  message_bytes =
      std::max({traffic.requests->largest(), traffic.largest_response(), std::size_t{1}});
  in_flight = std::min(traffic.batch_size * traffic.concurrency, 128);
  warmup = std::min(plan.warmup, longest);
  measured = std::min(plan.measured.value_or(longest), longest);
}

std::optional<Baseline> run_floor_program(const Config& config, const Plan& plan,
                                          const RunRecord& run) {
  const std::string name = "rpc-floor-" + config.text("transport");
  const std::filesystem::path program = own_program().parent_path() / name;
  const ThreadRecord& server = run.processes.at(0).threads.at(0);
  const ThreadRecord& client = run.processes.at(1).threads.at(0);
  // They spin, and they choose their own device.
  if (!std::filesystem::exists(program) || server.cpu == client.cpu || config.is_given("device") ||
      config.is_given("address")) {
    return std::nullopt;
  }

  std::size_t frame_bytes = 0;
  for (const ThreadRecord& thread : run.processes.back().threads) {
    for (const SessionRecord& session : thread.sessions)
      frame_bytes = session.stats.max_datagram_bytes;
  }
  frame_bytes = std::min<std::size_t>(frame_bytes, 65000);
  const EchoLoad load(plan);
  const bool is_bulk = load.message_bytes > frame_bytes;
  const auto whole_ms = [](Duration time) { return std::to_string(time.count() / 1'000'000); };
  const Json output = parse_json(output_of(
      {program, is_bulk ? "bulk" : (load.in_flight == 1 ? "latency" : "rate"),
       is_bulk ? "--bulk_bytes" : "--message_bytes", std::to_string(load.message_bytes),
       "--in_flight", std::to_string(load.in_flight), "--frame_bytes", std::to_string(frame_bytes),
       "--cpus", fmt::format("{},{}", server.cpu, client.cpu), "--warmup_ms", whole_ms(load.warmup),
       "--test_ms", whole_ms(load.measured)},
      std::chrono::seconds(30)));

  const auto number = [&](const char* path) -> std::optional<double> {
    const Json::json_pointer pointer(path);
    if (!output.contains(pointer) || !output.at(pointer).is_number()) return std::nullopt;
    return output.at(pointer).get<double>();
  };
  return Baseline{.method = name,
                  .rpcs_per_second = number("/results/rpcs_per_second").value_or(0),
                  .goodput_gbps = number("/results/goodput_gbps").value_or(0),
                  .latency_p50_us = number("/results/latency_us/p50"),
                  .latency_p99_us = number("/results/latency_us/p99")};
}

}  // namespace rpc::bench
