#include "benchmarks/rpc-bench/run/placement.h"

#include <librpc/diagnostics.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "report/environment.h"

namespace rpc::bench {
namespace {

// The NIC ports among which the run's transport chooses.
std::vector<DeviceSurvey> nic_ports(const Config& config) {
  const std::string transport = config.text("transport");
  if (transport != "roce" && transport != "infiniband" && transport != "dpdk") return {};
  for (TransportSurvey& survey : survey_transports()) {
    if (survey.name != transport) continue;
    std::erase_if(survey.devices,
                  [](const DeviceSurvey& device) { return device.name == "memif"; });
    return std::move(survey.devices);
  }
  return {};
}

std::int64_t numa_node_of_device(const Config& config) {
  if (config.text("transport") == "dpdk" && !config.is_given("device")) return -1;
  for (const DeviceSurvey& device : nic_ports(config)) {
    if (!device.name.starts_with(config.text("device"))) continue;
    return value_of<std::int64_t>(device.facts, "numa_node").value_or(-1);
  }
  return -1;
}

bool is_second_thread_of_core(int cpu) {
  const std::vector<int> siblings = parse_number_list(
      "cpus",
      first_line(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)));
  return !siblings.empty() && siblings.front() != cpu;
}

}  // namespace

std::vector<int> usable_cpus(const Config& config) {
  if (config.is_given("cpus")) {
    std::vector<int> cpus = parse_number_list("cpus", config.text("cpus"));
    const auto present = sysconf(_SC_NPROCESSORS_CONF);
    if (cpus.empty() || std::ranges::max(cpus) >= present) {
      throw BadUsage("--cpus must name CPUs from 0 to {}, not '{}'", present - 1,
                     config.text("cpus"));
    }
    return cpus;
  }
  const std::int64_t given_node = config.is_given("numa_node") ? config.integer("numa_node") : -1;
  const std::int64_t node = given_node >= 0 ? given_node : numa_node_of_device(config);
  std::multimap<std::pair<bool, bool>, int> ranked;
  for (const int cpu : allowed_cpus()) {
    // A kernel without NUMA support has only node 0.
    const bool is_far = node >= 0 && std::max(numa_node_of_cpu(cpu), 0) != node;
    if (!is_far || given_node < 0) ranked.insert({{is_far, is_second_thread_of_core(cpu)}, cpu});
  }
  if (ranked.empty()) throw BadUsage("--numa_node {} has no CPU that this process may use", node);
  std::vector<int> cpus;
  for (const auto& [rank, cpu] : ranked) cpus.push_back(cpu);
  return cpus;
}

std::vector<std::vector<Pinning>> assign_cpus(std::span<const Hello> processes, const Plan& plan) {
  // A thread that calls on a fixed schedule is mostly idle, so its CPU is the first to be shared.
  struct Load {
    int threads = 0;
    int busy_threads = 0;
  };
  std::map<std::string, std::map<int, Load>> load_on;
  std::vector<std::vector<Pinning>> pinnings(processes.size());
  for (std::size_t process = 0; process < processes.size(); ++process) {
    std::map<int, Load>& load = load_on[processes[process].machine];
    for (const ThreadPlan& thread : plan.processes[process]) {
      const int cpu = *std::ranges::min_element(processes[process].cpus, {}, [&load](int each) {
        return std::pair(load[each].threads, load[each].busy_threads);
      });
      ++load[cpu].threads;
      if (thread.targets.empty() || !plan.traffic[thread.traffic].is_periodic) {
        ++load[cpu].busy_threads;
      }
      pinnings[process].push_back({cpu});
    }
  }
  for (std::size_t process = 0; process < processes.size(); ++process) {
    for (Pinning& pinning : pinnings[process]) {
      pinning.is_shared = load_on[processes[process].machine][pinning.cpu].threads > 1;
    }
  }
  return pinnings;
}

std::optional<std::string> device_by_port(const Config& config, int thread, int cpu) {
  const char* flag = numa_node_of_cpu(cpu) == 1 ? "numa_1_ports" : "numa_0_ports";
  const std::vector<int> ports = parse_number_list(flag, config.text(flag));
  if (ports.empty() || config.is_given("device")) return std::nullopt;
  const std::vector<DeviceSurvey> devices = nic_ports(config);
  if (devices.empty()) return std::nullopt;
  const auto port = static_cast<std::size_t>(ports[thread % ports.size()]);
  if (port >= devices.size()) {
    throw BadUsage("--{} names port {}, but this machine has ports 0 to {}; rpc-info lists them",
                   flag, port, devices.size() - 1);
  }
  return devices[port].name;
}

}  // namespace rpc::bench
