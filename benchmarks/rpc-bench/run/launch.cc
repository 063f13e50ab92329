#include "benchmarks/rpc-bench/run/launch.h"

#include <fmt/ranges.h>
#include <librpc/sim.h>
#include <librpc/transport.h>
#include <sys/utsname.h>

#include <algorithm>
#include <list>

#include "benchmarks/rpc-bench/cluster/child.h"
#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/config/security.h"
#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/run/conductor.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/run/relay.h"
#include "benchmarks/rpc-bench/run/simulation.h"
#include "benchmarks/rpc-bench/workloads/workload.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

constexpr int kMaxLocalProcesses = 256;

std::string own_hostname() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

message::Hello introduce(const Config& config) {
  message::Hello hello{.workload = std::string(config.workload().name),
                       .shared_settings = config.shared_settings(),
                       .machine = first_line("/proc/sys/kernel/random/boot_id"),
                       .hostname = own_hostname()};
  try {
    hello.cpus = usable_cpus(config);
  } catch (const BadUsage& error) {
    hello.refusal = error.what();
  }
  return hello;
}

// A flag that only some processes were given holds for all. Processes whose results are not merged
// may each be given their own times, as when a server is to outlast its clients.
SettingTexts agree_on_settings(const std::vector<message::Hello>& hellos, bool merges) {
  SettingTexts agreed;
  for (std::size_t process = 0; process < hellos.size(); ++process) {
    const message::Hello& hello = hellos[process];
    if (!hello.refusal.empty()) throw BadUsage("process {}: {}", process, hello.refusal);
    if (hello.workload != hellos.front().workload) {
      throw BadUsage("process {} runs {}, but process 0 runs {}", process, hello.workload,
                     hellos.front().workload);
    }
    for (const auto& [name, text] : hello.shared_settings) {
      const std::string& first = agreed.emplace(name, text).first->second;
      if (first == text || (!merges && is_timing_flag(name))) continue;
      throw BadUsage("process {} has --{} {}, but another has {}", process, name, text, first);
    }
  }
  return agreed;
}

class Launch {
 public:
  Launch(Config& config, Cluster& cluster, OnPoint on_point, bool is_baseline)
      : config_(config),
        cluster_(cluster),
        on_point_(std::move(on_point)),
        is_baseline_(is_baseline),
        processes_(config.count("num_processes")) {}

  RunRecord run() { return cluster_.self == 0 ? as_process_zero() : as_another(); }

 private:
  RunRecord as_process_zero() {
    RunRecord run;
    try {
      run = conduct();
    } catch (const std::exception& error) {
      run.errors.emplace_back(error.what());
    }
    for (int process = 1; process < processes_ && !is_local(); ++process) {
      cluster_.links[process]->send(message::End{run.errors});
    }
    if (reports_on_itself())
      std::erase_if(run.processes, [](auto& other) { return other.id != 0; });
    return run;
  }

  RunRecord as_another() {
    Link& conductor = *cluster_.links.front();
    conductor.send(introduce(config_));
    Switchboard board;
    board.add(0, conductor);
    while (!was_interrupted) {
      const std::optional<Switchboard::Arrival> arrival = board.next();
      if (!arrival) continue;
      if (const auto* end = std::get_if<message::End>(&arrival->message)) {
        return {.workload = {}, .errors = end->errors};
      }
      if (const auto* failure = std::get_if<message::Failure>(&arrival->message)) {
        return {.workload = {}, .errors = {failure->reason}};
      }
      if (const auto* place = std::get_if<message::Place>(&arrival->message)) {
        adopt(place->shared_settings);
        return relay(conductor, start_member(cluster_.self, *place), cluster_.self,
                     silence_limit(config_), Collector(place->seats.size(), on_point_));
      }
    }
    return {.workload = {}, .errors = {kInterruptedText}};
  }

  bool is_local() const { return cluster_.kind == Cluster::Kind::kThisMachine; }
  bool merges() const { return cluster_.kind != Cluster::Kind::kHostList || config_.flag("merge"); }
  bool reports_on_itself() const { return !merges() && !is_baseline_; }

  RunRecord conduct() {
    const std::vector<message::Hello> hellos = gather_hellos();
    message::Place place{.shared_settings = agree_on_settings(hellos, merges())};
    place.is_one_host =
        std::ranges::count(hellos, own_hostname(), &message::Hello::hostname) == processes_;
    const Plan plan = adopt(place.shared_settings);
    const std::vector<std::vector<Seat>> seats = assign_seats(hellos, plan);
    std::vector<Link*> links;
    for (int process = 0; process < processes_; ++process) {
      place.seats = seats[process];
      if (process == 0 || is_local()) {
        links.push_back(&start_member(process, place));
      } else {
        links.push_back(cluster_.links[process].get());
        links.back()->send(place);
      }
    }
    return Conductor(config_, plan, links, reports_on_itself(), on_point_).run();
  }

  std::vector<message::Hello> gather_hellos() {
    std::vector<message::Hello> hellos(processes_, introduce(config_));
    Switchboard board;
    for (int process = 1; process < processes_ && !is_local(); ++process) {
      board.add(process, *cluster_.links[process]);
    }
    const WallClock::time_point deadline = WallClock::now() + config_.duration("start_timeout_ms");
    while (!board.empty()) {
      if (was_interrupted) throw std::runtime_error(kInterruptedText);
      for (int process = 1; WallClock::now() > deadline; ++process) {
        if (board.has(process)) throw std::runtime_error(fmt::format("process {} hangs", process));
      }
      // Anything else is left over from the run before.
      std::optional<Switchboard::Arrival> arrival = board.next();
      if (!arrival) continue;
      if (auto* hello = std::get_if<message::Hello>(&arrival->message)) {
        hellos[arrival->from] = std::move(*hello);
        board.remove(arrival->from);
      } else if (!board.has(arrival->from)) {
        throw std::runtime_error(std::get<message::Failure>(arrival->message).reason);
      }
    }
    return hellos;
  }

  Plan adopt(const SettingTexts& agreed) {
    for (const auto& [name, text] : agreed) {
      if (!config_.is_given(name)) config_.set(name, text, Source::kFlag);
    }
    return make_plan(config_);
  }

  Link& start_member(int process, const message::Place& place) {
    HostAndPort address{place.is_one_host ? "127.0.0.1" : own_hostname()};
    if (!cluster_.listed.empty()) address = cluster_.listed[process].address;
    if (config_.text("transport") == "dpdk" && config_.is_given("dpdk_ip")) {
      const std::string with_prefix = config_.text("dpdk_ip");
      address.host = with_prefix.substr(0, with_prefix.find('/'));
    }
    if (config_.is_given("address")) address = parse_host_and_port(config_.text("address")).value();
    if (is_local() && process > 0) address.port = 0;
    return members_.emplace_back(message::Setup{std::string(config_.workload().name),
                                                config_.decided(), process, place.seats,
                                                address.text(), is_baseline_});
  }

  Config& config_;
  Cluster& cluster_;
  const OnPoint on_point_;
  const bool is_baseline_;
  const int processes_;
  std::list<MemberLink> members_;
};

void add_baseline(Config& config, Cluster& cluster, RunRecord& run) {
  try {
    if (cluster.kind == Cluster::Kind::kThisMachine) {
      run.baseline = run_floor_program(config, make_plan(config), run);
      if (run.baseline) return;
    }
  } catch (const std::exception& error) {
    run.errors.emplace_back(was_interrupted ? kInterruptedText : error.what());
    return;
  }
  const RunRecord echo = Launch(config, cluster, nullptr, true).run();
  run.errors = echo.errors;
  const Tally bare = total_of(echo);
  if (bare.elapsed == Duration::zero()) return;
  run.baseline = {"bare transport", bare.per_second(bare.completed), bare.gbps(bare.payload_bytes)};
  if (bare.latency.count() == 0) return;
  run.baseline->latency_p50_us = to_us(bare.latency.quantile(0.5));
  run.baseline->latency_p99_us = to_us(bare.latency.quantile(0.99));
}

// Only the library knows which of its settings contradict each other, and which credential files it
// can use. A simulated endpoint asks it without opening a device. Any other failure may be the
// simulator's own, and is left to the run.
void check_library_settings(const Config& config) {
  SettingTexts settings = config.library_settings();
  settings.erase("transport");
  settings.erase("numa_node");
  settings["hugepages"] = "off";
  sim::Network network(sim::NetworkOptions{});
  const absl::Status status =
      network.add_host()
          .start({.settings = std::move(settings), .read_environment = false})
          .status();
  if (absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
      absl::IsPermissionDenied(status)) {
    throw BadUsage("{}", std::string(status.message()));
  }
}

// The choices that are made as threads are placed and connect.
void note_placement(Config& config, const RunRecord& run) {
  std::vector<int> cpus;
  std::int64_t sessions = 0;
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      if (thread.cpu >= 0) cpus.push_back(thread.cpu);
      if (sessions == 0)
        sessions = std::ranges::count(thread.sessions, false, &SessionRecord::accepted);
    }
  }
  if (sessions > 0) config.choose("sessions", sessions);
  if (!cpus.empty()) config.choose("cpus", fmt::format("{}", fmt::join(cpus, ",")));
}

}  // namespace

void fit_to_cluster(Config& config, const Cluster& cluster) {
  if (cluster.kind != Cluster::Kind::kThisMachine) {
    config.settle("num_processes", std::int64_t{cluster.size});
  }
  make_plan(config);
  choose_security(config, cluster.kind == Cluster::Kind::kThisMachine || config.is_simulated());
  check_library_settings(config);
  const int processes = config.count("num_processes");
  const std::string transport = config.text("transport");
  if (!config.is_simulated() &&
      std::ranges::count(transport_drivers(), transport, &TransportDriver::name) == 0) {
    throw std::runtime_error(
        fmt::format("this build has no {} transport; rpc-info lists those that it has", transport));
  }
  if (config.is_simulated()) {
    if (config.flag("baseline")) throw BadUsage("--baseline needs a real transport, not sim");
    check_simulator_flags(config);
  } else if (cluster.kind == Cluster::Kind::kThisMachine) {
    usable_cpus(config);
    if (processes > kMaxLocalProcesses) {
      throw BadUsage("--num_processes must be at most {} on one machine, unless simulated",
                     kMaxLocalProcesses);
    }
  } else if (processes > cluster.size) {
    throw BadUsage("--num_processes is {}, but {} were started", processes, cluster.size);
  }
}

RunRecord launch(Config config, Cluster& cluster, const OnPoint& on_point) {
  RunRecord run;
  if (config.is_simulated()) {
    if (cluster.self == 0) run = simulate(config, on_point);
  } else if (cluster.self < config.count("num_processes")) {
    if (!cluster.listed.empty() && !config.is_given("numa_node")) {
      const std::optional<int> node = cluster.listed[cluster.self].numa_node;
      if (node) config.set("numa_node", std::to_string(*node), Source::kFile);
    }
    run = Launch(config, cluster, on_point, false).run();
    if (config.flag("baseline") && run.errors.empty()) add_baseline(config, cluster, run);
  }
  note_placement(config, run);
  run.workload = config.workload().name;
  run.config = config.entries();
  return run;
}

}  // namespace rpc::bench
