#include "benchmarks/rpc-bench/run/launch.h"

#include <librpc/sim.h>
#include <librpc/transport.h>

#include <list>

#include "benchmarks/rpc-bench/config/security.h"
#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/run/coordinator.h"
#include "benchmarks/rpc-bench/run/member.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

constexpr int kMaxLocalProcesses = 256;
constexpr std::int64_t kSmallestSimulatedMtu = 284;

// A flag that only some processes were given applies to all. If results are not merged, each may
// have its own times, so that a server can outlast its clients.
SettingTexts agree_on_settings(const std::vector<Hello>& hellos, bool merges) {
  SettingTexts agreed;
  for (std::size_t process = 0; process < hellos.size(); ++process) {
    const Hello& hello = hellos[process];
    if (!hello.refusal.empty()) throw BadUsage("process {}: {}", process, hello.refusal);
    if (hello.workload != hellos[0].workload) {
      throw BadUsage("process {} runs {}, but process 0 runs {}", process, hello.workload,
                     hellos[0].workload);
    }
    for (const auto& [name, text] : hello.settings) {
      const std::string& first = agreed.emplace(name, text).first->second;
      if (first == text || (!merges && scope_of(name) == Scope::kTiming)) continue;
      throw BadUsage("process {} has --{} {}, but another has {}", process, name, text, first);
    }
  }
  return agreed;
}

// Agrees on the settings with the other launchers, starts the members and runs them.
class Launcher {
 public:
  Launcher(Config& config, Cluster& cluster, bool is_baseline)
      : config_(config), cluster_(cluster), is_baseline_(is_baseline) {}

  RunRecord run(const OnSample& on_sample) {
    if (cluster_.self != 0) return follow(on_sample);
    RunRecord run;
    try {
      run = lead(on_sample);
    } catch (const std::exception& error) {
      run.errors.emplace_back(error.what());
    }
    for (int process = 1; process < launchers_; ++process)
      cluster_.links[process]->send(End{run.errors});
    return run;
  }

 private:
  RunRecord lead(const OnSample& on_sample) {
    const bool merges = cluster_.kind != Cluster::Kind::kHostList || config_.flag("merge");
    const std::vector<Hello> hellos = gather_hellos();
    Setup setup{
        .workload = config_.workload(),
        .settings = agree_on_settings(hellos, merges),
        .is_one_host = std::ranges::count(hellos, hostname_, &Hello::hostname) == processes_,
        .is_baseline = is_baseline_};
    const Plan plan = adopt(setup.settings);
    std::vector<Link*> links;
    for (std::vector<Pinning>& threads : assign_cpus(hellos, plan)) {
      setup.threads = std::move(threads);
      const bool is_remote = setup.process > 0 && !cluster_.is_local();
      links.push_back(is_remote ? cluster_.links[setup.process].get() : &start_member(setup));
      if (is_remote) links.back()->send(setup);
      ++setup.process;
    }
    if (merges || is_baseline_) return coordinate(config_, links, {plan, on_sample});
    RunRecord run = coordinate(config_, links, {plan, on_sample, 0});
    std::erase_if(run.processes, [](const ProcessRecord& process) { return process.id != 0; });
    return run;
  }

  RunRecord follow(const OnSample& on_sample) {
    Link& coordinator = *cluster_.links.front();
    coordinator.send(own_hello());
    Poller poller;
    poller.add(0, coordinator);
    while (!was_interrupted) {
      const std::optional<Poller::Arrival> arrival = poller.next();
      const Message* message = arrival ? &arrival->message : nullptr;
      if (const auto* end = std::get_if<End>(message)) return {.errors = end->errors};
      if (const auto* lost = std::get_if<Failure>(message)) return {.errors = {lost->describe(0)}};
      if (const auto* setup = std::get_if<Setup>(message)) {
        const Plan plan = adopt(setup->settings);
        return relay(config_, coordinator, start_member(*setup), cluster_.self,
                     {plan, on_sample, cluster_.self});
      }
    }
    return {.errors = {kInterruptedText}};
  }

  Hello own_hello() const {
    Hello hello{config_.workload(), config_.texts(Source::kFile, Scope::kTiming),
                first_line("/proc/sys/kernel/random/boot_id"), hostname_};
    try {
      hello.cpus = usable_cpus(config_);
    } catch (const BadUsage& error) {
      hello.refusal = error.what();
    }
    return hello;
  }

  std::vector<Hello> gather_hellos() {
    std::vector<Hello> hellos(processes_, own_hello());
    Poller poller;
    for (int process = 1; process < launchers_; ++process)
      poller.add(process, *cluster_.links[process]);
    const WallClock::time_point deadline = WallClock::now() + config_.duration("start_timeout_ms");
    while (!poller.empty()) {
      if (was_interrupted) throw std::runtime_error(kInterruptedText);
      for (int process = 1; WallClock::now() > deadline; ++process) {
        if (poller.has(process)) throw std::runtime_error(fmt::format("process {} hangs", process));
      }
      // Messages of any other kind are left over from the previous run of a sweep.
      std::optional<Poller::Arrival> arrival = poller.next();
      if (!arrival) continue;
      auto& [from, message] = *arrival;
      if (auto* hello = std::get_if<Hello>(&message)) {
        hellos[from] = std::move(*hello);
        poller.remove(from);
      } else if (!poller.has(from)) {
        throw std::runtime_error(std::get<Failure>(message).describe(from));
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

  Link& start_member(Setup setup) {
    HostAndPort address{setup.is_one_host ? "127.0.0.1" : hostname_};
    if (!cluster_.listed.empty()) address = cluster_.listed[setup.process].address;
    if (config_.text("transport") == "dpdk" && config_.is_given("dpdk_ip")) {
      const std::string with_prefix = config_.text("dpdk_ip");
      address.host = with_prefix.substr(0, with_prefix.find('/'));
    }
    if (config_.is_given("address")) address = parse_host_and_port(config_.text("address")).value();
    if (cluster_.is_local() && setup.process > 0) address.port = 0;
    setup.address = address.text();
    setup.settings = config_.texts(Source::kAutomatic);
    return members_.emplace_back(setup);
  }

  Config& config_;
  Cluster& cluster_;
  const bool is_baseline_;
  const int processes_ = config_.count("num_processes");
  const int launchers_ = cluster_.is_local() ? 1 : processes_;
  const std::string hostname_ = host_name();
  std::list<MemberLink> members_;
};

// Returns null if there is no result. Adds any error to `run`.
Json measure_baseline(Config& config, Cluster& cluster, RunRecord& run) {
  try {
    Json floor = cluster.is_local() ? run_floor_program(config, make_plan(config), run) : Json();
    if (!floor.is_null()) return floor;
  } catch (const std::exception& error) {
    run.errors.push_back(was_interrupted ? kInterruptedText
                                         : fmt::format("the baseline failed: {}", error.what()));
    return nullptr;
  }
  const RunRecord echo = Launcher(config, cluster, true).run({});
  run.errors = echo.errors;
  const Tally bare = total_of(echo);
  return bare.elapsed.count() > 0 ? baseline_json("bare transport", tally_json(bare)) : Json();
}

// Only the library knows which settings conflict and which credential files are usable. Starting a
// simulated endpoint asks it without opening a device. Other errors may come from the simulator
// itself, so they are left for the real run to find.
void check_library_settings(const Config& config) {
  SettingTexts settings = config.library_settings();
  settings.erase("transport");
  settings.erase("numa_node");
  settings["hugepages"] = "off";
  sim::Network network(sim::NetworkOptions{});
  const Options options{.settings = std::move(settings), .read_environment = false};
  const absl::Status status = network.add_host().start(options).status();
  if (absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
      absl::IsPermissionDenied(status)) {
    throw BadUsage("{}", std::string(status.message()));
  }
}

void check_simulator_flags(const Config& config) {
  if (config.flag("baseline")) throw BadUsage("--baseline needs a real transport, not sim");
  if (config.integer("sim_ecn_min_bytes") > config.integer("sim_ecn_max_bytes")) {
    throw BadUsage("--sim_ecn_min_bytes must be at most --sim_ecn_max_bytes");
  }
  if (config.is_given("mtu") && config.integer("mtu") < kSmallestSimulatedMtu) {
    throw BadUsage("--mtu must be at least {} when simulated", kSmallestSimulatedMtu);
  }
}

// The report shows the CPUs and the number of sessions that the run came to use.
void record_placement(Config& config, const RunRecord& run) {
  std::vector<int> cpus;
  std::int64_t sessions = 0;
  for (const ThreadRecord* thread : run.threads()) {
    if (thread->cpu >= 0) cpus.push_back(thread->cpu);
    if (sessions == 0)
      sessions = std::ranges::count(thread->sessions, false, &SessionRecord::accepted);
  }
  if (sessions > 0) config.choose("sessions", sessions);
  if (!cpus.empty()) config.choose("cpus", fmt::format("{}", fmt::join(cpus, ",")));
}

}  // namespace

void fit_to_cluster(Config& config, const Cluster& cluster) {
  if (!cluster.is_local()) config.choose_final("num_processes", std::int64_t{cluster.size});
  make_plan(config);
  choose_security(config, cluster.is_local() || config.is_simulated());
  check_library_settings(config);
  if (config.is_simulated()) return check_simulator_flags(config);
  const std::string transport = config.text("transport");
  if (std::ranges::count(transport_drivers(), transport, &TransportDriver::name) == 0) {
    throw std::runtime_error(
        fmt::format("this build has no {} transport; rpc-info lists those that it has", transport));
  }
  const int processes = config.count("num_processes");
  if (cluster.is_local()) usable_cpus(config);
  if (cluster.is_local() && processes > kMaxLocalProcesses) {
    throw BadUsage("--num_processes must be at most {} on one machine, unless simulated",
                   kMaxLocalProcesses);
  }
  if (!cluster.is_local() && processes > cluster.size) {
    throw BadUsage("--num_processes is {}, but {} were started", processes, cluster.size);
  }
}

Json launch(Config config, Cluster& cluster, const OnSample& on_sample) {
  Json samples = Json::array();
  const auto keep_sample = [&](const Sample& sample, Duration time) {
    samples.push_back(sample_json(sample, time));
    if (on_sample) on_sample(sample, time);
  };
  RunRecord run;
  Json baseline;
  if (config.is_simulated()) {
    if (cluster.self == 0) run = simulate(config, keep_sample);
  } else if (cluster.self < config.count("num_processes")) {
    if (!cluster.listed.empty() && !config.is_given("numa_node")) {
      const std::optional<int> node = cluster.listed[cluster.self].numa_node;
      if (node) config.set("numa_node", std::to_string(*node), Source::kFile);
    }
    run = Launcher(config, cluster, false).run(keep_sample);
    if (config.flag("baseline") && run.errors.empty())
      baseline = measure_baseline(config, cluster, run);
  }
  record_placement(config, run);
  run.workload = config.workload();
  run.config = config.entries();
  Json report = build_report(run);
  report["baseline"] = std::move(baseline);
  report["samples"] = std::move(samples);
  return report;
}

}  // namespace rpc::bench
