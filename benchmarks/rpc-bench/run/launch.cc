#include "benchmarks/rpc-bench/run/launch.h"

#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/run/member.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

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
    std::vector<Hello> hellos(processes_, own_hello());
    const WallClock::time_point deadline = WallClock::now() + config_.duration("start_timeout_ms");
    for (int process = 1; process < launchers_; ++process)
      hellos[process] = await_hello(process, deadline);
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

  RunRecord follow(const OnSample& on_sample) try {
    Link& coordinator = *cluster_.links.front();
    coordinator.send(own_hello());
    while (const std::optional<Message> message = coordinator.await()) {
      if (const auto* end = std::get_if<End>(&*message)) return {.errors = end->errors};
      if (const auto* setup = std::get_if<Setup>(&*message)) {
        const Plan plan = adopt(setup->settings);
        return relay(config_, coordinator, start_member(*setup), cluster_.self,
                     {plan, on_sample, cluster_.self});
      }
    }
    return {.errors = {kInterruptedText}};
  } catch (const LinkClosed& closed) {
    return {.errors = {fmt::format("process 0 {}", closed.what())}};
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

  Hello await_hello(int process, WallClock::time_point deadline) try {
    // Messages of any other kind are left over from the previous run of a sweep.
    while (std::optional<Message> message = cluster_.links[process]->await(deadline)) {
      if (auto* hello = std::get_if<Hello>(&*message)) return std::move(*hello);
    }
    if (was_interrupted) throw std::runtime_error(kInterruptedText);
    throw LinkClosed("hangs");
  } catch (const LinkClosed& closed) {
    throw std::runtime_error(fmt::format("process {} {}", process, closed.what()));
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
    setup.host = address.host;
    setup.port = cluster_.is_local() && setup.process > 0 ? 0 : address.port;
    setup.settings = config_.texts(Source::kAutomatic);
    return *members_.emplace_back(spawn_member(setup));
  }

  Config& config_;
  Cluster& cluster_;
  const bool is_baseline_;
  const int processes_ = config_.count("num_processes");
  const int launchers_ = cluster_.is_local() ? 1 : processes_;
  const std::string hostname_ = host_name();
  std::vector<std::unique_ptr<Link>> members_;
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
