#include "benchmarks/rpc-bench/config/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <librpc/congestion.h>

#include <algorithm>
#include <array>
#include <string>

#include "benchmarks/rpc-bench/load/patterns.h"
#include "benchmarks/rpc-bench/load/payloads.h"

namespace rpc::bench {
namespace {

template <typename List>
std::string choices_of(const List& list) {
  std::vector<std::string_view> names;
  names.reserve(list.size());
  for (const auto& item : list) names.push_back(item.name);
  return fmt::format("{}", fmt::join(names, "|"));
}

std::vector<SettingSpec> load_flags() {
  static const std::string patterns = choices_of(traffic_patterns());
  static const std::string payloads = choices_of(payload_kinds());
  return {
      integer_flag("num_processes", "2", 2, kMaxThreads, "Processes of the run"),
      text_flag("pattern", "", "Which processes call which; by default the workload's", patterns),
      text_flag("payload", "fixed", "How request sizes are drawn", payloads),
      size_flag("payload_min_size", "0", "The least size of --payload uniform"),
      text_flag("payload_file", "", "The lines of 'bytes weight' behind --payload file"),
      real_flag("rate", "0", 0, 1e9,
                "Calls a second from all callers together, sent at Poisson times (evenly in "
                "isolation) whatever is outstanding; 0 sends a call when one ends"),
      integer_flag("sessions", "", 1, 1e6,
                   "Sessions over which a calling thread spreads its calls; by default one to "
                   "each thread that it calls"),
      integer_flag("idle_sessions", "0", 0, 1e6, "Further sessions of each calling thread, unused"),
      integer_flag("calls", "0", 0, 1e15, "Measure this many calls in place of test_ms"),
      real_flag("stagger_ms", "0", 0, 1e9, "Callers join this far apart, and leave in that order"),
      real_flag("timeout_ms", "0", 0, 1e9, "A deadline on every call; 0 for none"),
      switch_flag("expect_overload",
                  "With rate and timeout_ms: count the calls that are refused as overloaded or "
                  "miss their deadline, and go on"),
      text_flag("handler", "inline", "Where handlers run", "inline|workers"),
      real_flag("handler_us", "0", 0, 1e7, "Time that each handler spends; on workers it sleeps"),
      real_flag("rate_limit_gbps", "0", 0, 1e6, "A cap on each session's rate; 0 for none"),
      real_flag("throttle_link_gbps", "25", 1e-3, 1e6,
                "The link speed that a throttle divides, if the device states none"),
      integer_flag(
          "time_one_in", "", 1, 1e6,
          "Time one call in this many; by default 64 for small calls at full rate, else 1"),
      switch_flag("verify", "Check every byte, and that no request runs twice"),
  };
}

constexpr std::array kTimeFlags{
    integer_flag("test_ms", "5000", 1, 1e9, "The measured time; 100 when simulated"),
    integer_flag("warmup_ms", "200", 0, 1e9,
                 "Unmeasured time before it; 10 when simulated, 0 with --calls"),
    real_flag("sample_ms", "", 0.001, 1e9,
              "The step of the time series; by default a second, or a tenth of a short run"),
    integer_flag("start_timeout_ms", "30000", 1, 1e9,
                 "How long to wait for the other processes to start and connect"),
};

constexpr std::array kProcessFlags{
    integer_flag("process_id", "", 0, kMaxThreads - 1, "Run only this process"),
    text_flag("hosts", "", "host:port of each process, in order, separated by commas"),
    text_flag("process_file", "", "The same, as lines of 'hostname port numa_node'"),
    text_flag("cpus", "", "The CPUs for this machine's threads, such as 2,4-7"),
    text_flag("numa_0_ports", "",
              "The NIC ports for threads on NUMA node 0, counted from 0 in rpc-info's list"),
    text_flag("numa_1_ports", "", "The same for node 1"),
    switch_flag("sm_verbose", "Log session events"),
};

constexpr std::array kSimulatorFlags{
    real_flag("sim_link_gbps", "25", 1e-3, 1e6, "The speed of every link"),
    integer_flag("sim_buffer_bytes", "12000000", 1, 1e12, "The shared buffer of a switch"),
    real_flag("sim_rtt_us", "6", 0, 1e9, "The propagation delay there and back"),
    text_flag("sim_topology", "star", "One switch, or two with even processes on one of them",
              "star|dumbbell"),
    real_flag("sim_loss", "0", 0, 1, "The fraction of packets that the network loses"),
    integer_flag("sim_ecn_min_bytes", "5000", 0, 1e12, "The queue at which marking starts"),
    integer_flag("sim_ecn_max_bytes", "200000", 0, 1e12, "The queue above which all are marked"),
    real_flag("sim_ecn_probability", "0.01", 0, 1, "The chance of a mark just below that"),
    integer_flag("sim_rx_ring_packets", "4096", 1, 1e8, "The receive ring of each host"),
};

constexpr std::array kOutputFlags{
    text_flag("config", "", "A file of '--name value' lines, or a report whose run to repeat"),
    text_flag("json", "", "Write the report to this file, or with - to standard output"),
    text_flag("csv", "", "The same, as a header and one row"),
    switch_flag("merge", "Under --process_id, have process 0 report on all processes"),
    switch_flag("baseline", "Also run a bare echo on the same transport"),
};

// Where a setting of the library works differently as a flag.
SettingSpec as_flag(SettingSpec spec) {
  // The library takes any name for these two, since a program may bring its own.
  static const std::string controllers = choices_of(builtin_congestion_algorithms());
  if (spec.name == "cc") spec.choices = controllers;
  if (spec.name == "transport") {
    spec.choices = "udp|shm|dpdk|roce|infiniband|sim";
    spec.help = "What carries the calls; by default the build's RPC_TRANSPORT";
  }
  if (spec.name == "address") spec.help = "Where to listen, as host:port; by default any port";
  if (spec.name == "seed") spec.help = "The seed of everything random";
  if (spec.name == "security") {
    spec.default_value = {};
    spec.choices = "none|psk|certificate";
    spec.help = "What protects the calls; by default none, or what the credentials are for";
  }
  // Each machine finds out for itself whether its threads have to share CPUs.
  if (spec.name == "wait") {
    spec.default_value = {};
    spec.help = "How an idle loop waits; by default spin, or epoll if it shares its CPU";
  }
  if (spec.name == "spin_us") {
    spec.default_value = {};
    spec.help = "How long an idle loop spins before it sleeps; by default 0 if it shares its CPU";
  }
  return spec;
}

}  // namespace

std::vector<Flag> flags_with(std::span<const SettingSpec> workload_flags) {
  std::vector<Flag> flags;
  const auto add = [&](std::span<const SettingSpec> specs, FlagGroup group) {
    for (const SettingSpec& spec : specs) flags.push_back({as_flag(spec), group});
  };
  add(workload_flags, FlagGroup::kWorkload);
  add(load_flags(), FlagGroup::kLoad);
  add(kTimeFlags, FlagGroup::kTime);
  add(kProcessFlags, FlagGroup::kProcess);
  add(kSimulatorFlags, FlagGroup::kSimulator);
  add(kOutputFlags, FlagGroup::kOutput);
  add(setting_specs(), FlagGroup::kLibrary);
  return flags;
}

std::string_view title_of(FlagGroup group) {
  constexpr std::array kTitles{"Workload",          "Load",  "Time",   "Processes and placement",
                               "Simulated network", "Files", "Library"};
  return kTitles.at(static_cast<std::size_t>(group));
}

}  // namespace rpc::bench
