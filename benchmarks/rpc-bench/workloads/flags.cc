// The table of the flags that every workload has.
#include <librpc/congestion.h>

#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

// Adapts the few library settings that work differently as flags.
Flag library_flag(SettingSpec spec) {
  // The library accepts any name for a controller or a transport, since a program may add its own.
  static const std::string controllers = join_names(builtin_congestion_algorithms());
  static const std::array kChanged{
      text_flag("transport", "", "What carries the calls; by default the build's RPC_TRANSPORT",
                "udp|shm|dpdk|roce|infiniband|sim"),
      text_flag("security", "",
                "What protects the calls; by default none, or what the credentials are for",
                "none|psk|certificate"),
      text_flag("address", "", "Where to listen, as host:port; by default any port"),
      // These two have no default, because each machine decides whether its threads share CPUs.
      text_flag("wait", "",
                "How an idle loop waits; by default spin, or epoll if it shares its CPU"),
      text_flag("spin_us", "",
                "How long an idle loop spins before it sleeps; by default 0 if it shares its CPU")};
  for (const SettingSpec& changed : kChanged) {
    if (changed.name != spec.name) continue;
    spec.default_value = changed.default_value;
    spec.help = changed.help;
    if (!changed.choices.empty()) spec.choices = changed.choices;
  }
  if (spec.name == "cc") spec.choices = controllers;
  if (spec.name == "seed") spec.help = "The seed of everything random";
  return {spec, kLibraryGroup, spec.name == "transport" ? Scope::kRun : Scope::kProcess};
}

std::vector<Flag> declare_common_flags() {
  static const std::string patterns = pattern_choices();
  static const std::string payloads = payload_choices();
  std::vector<Flag> flags;
  const auto add = [&](std::string_view group, Scope scope,
                       std::initializer_list<SettingSpec> specs) {
    for (const SettingSpec& spec : specs) flags.push_back({spec, group, scope});
  };
  add("Load", Scope::kRun,
      {integer_flag("num_processes", "2", 2, kMaxThreads, "Processes of the run"),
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
       integer_flag("idle_sessions", "0", 0, 1e6,
                    "Further sessions of each calling thread, unused"),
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
       switch_flag("baseline", "Also run a bare echo on the same transport")});
  add("Time", Scope::kTiming,
      {integer_flag("test_ms", "5000", 1, 1e9, "The measured time; 100 when simulated"),
       integer_flag("warmup_ms", "200", 0, 1e9,
                    "Unmeasured time before it; 10 when simulated, 0 with --calls"),
       real_flag("sample_ms", "", 0.001, 1e9,
                 "The step of the time series; by default a second, or a tenth of a short run")});
  add("Processes and placement", Scope::kCluster,
      {integer_flag("process_id", "", 0, kMaxThreads - 1, "Run only this process"),
       text_flag("hosts", "", "host:port of each process, in order, separated by commas"),
       text_flag("process_file", "", "The same, as lines of 'hostname port numa_node'")});
  add("Processes and placement", Scope::kProcess,
      {switch_flag("merge", "Under --process_id, have process 0 report on all processes"),
       integer_flag("start_timeout_ms", "30000", 1, 1e9,
                    "How long to wait for the other processes to start and connect"),
       text_flag("cpus", "", "The CPUs for this machine's threads, such as 2,4-7"),
       text_flag("numa_0_ports", "",
                 "The NIC ports for threads on NUMA node 0, counted from 0 in rpc-info's list"),
       text_flag("numa_1_ports", "", "The same for node 1"),
       switch_flag("sm_verbose", "Log session events")});
  add(kSimulatorGroup, Scope::kProcess,
      {real_flag("sim_link_gbps", "25", 1e-3, 1e6, "The speed of every link"),
       integer_flag("sim_buffer_bytes", "12000000", 1, 1e12, "The shared buffer of a switch"),
       real_flag("sim_rtt_us", "6", 0, 1e9, "The propagation delay there and back"),
       text_flag("sim_topology", "star", "One switch, or two with even processes on one of them",
                 "star|dumbbell"),
       real_flag("sim_loss", "0", 0, 1, "The fraction of packets that the network loses"),
       integer_flag("sim_ecn_min_bytes", "5000", 0, 1e12, "The queue at which marking starts"),
       integer_flag("sim_ecn_max_bytes", "200000", 0, 1e12, "The queue above which all are marked"),
       real_flag("sim_ecn_probability", "0.01", 0, 1, "The chance of a mark just below that"),
       integer_flag("sim_rx_ring_packets", "4096", 1, 1e8, "The receive ring of each host")});
  add("Files", Scope::kCommand,
      {text_flag("config", "", "A file of '--name value' lines, or a report whose run to repeat"),
       text_flag("json", "", "Write the report to this file, or with - to standard output"),
       text_flag("csv", "", "The same, as a header and one row")});
  for (const SettingSpec& spec : setting_specs()) flags.push_back(library_flag(spec));
  return flags;
}

}  // namespace

const std::vector<Flag>& common_flags() {
  static const std::vector<Flag> flags = declare_common_flags();
  return flags;
}

Scope scope_of(std::string_view flag) {
  for (const Flag& common : common_flags()) {
    if (common.spec.name == flag) return common.scope;
  }
  return Scope::kRun;
}

}  // namespace rpc::bench
