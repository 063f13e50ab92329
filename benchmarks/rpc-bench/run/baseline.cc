#include "benchmarks/rpc-bench/run/baseline.h"

#include <filesystem>

#include "benchmarks/common/child.h"

namespace rpc::bench {

Json baseline_json(const std::string& method, Json results) {
  Json baseline = {{"method", method}};
  for (const char* name : {"rpcs_per_second", "goodput_gbps"}) baseline[name] = results[name];
  for (const char* name : {"p50", "p99"})
    baseline["latency_us"][name] = results["latency_us"][name];
  return baseline;
}

Json run_floor_program(const Config& config, const Plan& plan, const RunRecord& run) {
  const std::string name = "rpc-floor-" + config.text("transport");
  const auto program = std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
  const int server_cpu = run.processes.at(0).threads.at(0).cpu;
  const int client_cpu = run.processes.at(1).threads.at(0).cpu;
  // The floor programs spin on both sides, and cannot be told a device or an address.
  if (!std::filesystem::exists(program) || server_cpu == client_cpu || config.is_given("device") ||
      config.is_given("address")) {
    return nullptr;
  }

  std::size_t frame_bytes = 0;
  for (const ThreadRecord& thread : run.processes.back().threads) {
    if (!thread.sessions.empty()) frame_bytes = thread.sessions.back().stats.max_datagram_bytes;
  }
  frame_bytes = std::min<std::size_t>(frame_bytes, 65000);
  const EchoLoad load(plan);
  const bool is_bulk = load.message_bytes > frame_bytes;
  const auto whole_ms = [](Duration time) { return std::to_string(time.count() / 1'000'000); };
  Child floor(std::vector<std::string>{
      program, is_bulk ? "bulk" : (load.in_flight == 1 ? "latency" : "rate"),
      is_bulk ? "--bulk_bytes" : "--message_bytes", std::to_string(load.message_bytes),
      "--in_flight", std::to_string(load.in_flight), "--frame_bytes", std::to_string(frame_bytes),
      "--cpus", fmt::format("{},{}", server_cpu, client_cpu), "--warmup_ms", whole_ms(load.warmup),
      "--test_ms", whole_ms(load.measured)});
  return baseline_json(name, Json::parse(floor.finish()).at("results"));
}

}  // namespace rpc::bench
