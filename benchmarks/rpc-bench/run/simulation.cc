#include "benchmarks/rpc-bench/run/simulation.h"

#include <librpc/log.h>
#include <librpc/sim.h>
#include <spdlog/logger.h>

#include <algorithm>
#include <array>
#include <list>

#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/load/worker.h"
#include "benchmarks/rpc-bench/workloads/workload.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

constexpr std::int64_t kSmallestSimulatedMtu = 284;

sim::NetworkOptions network_options(const Config& config) {
  const bool is_star = config.text("sim_topology") == "star";
  return {.seed = static_cast<std::uint64_t>(config.integer("seed")),
          .link_gbps = config.real("sim_link_gbps"),
          .base_rtt = config.duration("sim_rtt_us"),
          .mtu = static_cast<std::uint32_t>(config.integer("mtu")),
          .switch_buffer_bytes = config.bytes("sim_buffer_bytes"),
          .topology = is_star ? sim::Topology::kStar : sim::Topology::kDumbbell,
          .ecn = {config.bytes("sim_ecn_min_bytes"), config.bytes("sim_ecn_max_bytes"),
                  config.real("sim_ecn_probability")},
          .faults = {.loss = config.real("sim_loss")}};
}

// What all the simulated threads report to.
struct Progress {
  Collector collector;
  std::array<std::size_t, 4> reached = {};
  std::vector<std::string> errors = {};
};

class SimulatedThread : public WorkerHost {
 public:
  SimulatedThread(sim::Host& host, const Plan& plan, ThreadId id, SettingTexts settings,
                  Progress& progress)
      : host_(host), id_(id), progress_(progress) {
    const absl::StatusOr<Endpoint*> endpoint =
        host.start(endpoint_options(std::move(settings), plan, id));
    if (!endpoint.ok()) throw std::runtime_error(std::string(endpoint.status().message()));
    worker_.emplace(**endpoint, plan, id, *this);
  }

  sim::Host& host() const { return host_; }
  ThreadId id() const { return id_; }
  Worker& worker() { return *worker_; }

  void reached(Stage stage) override { ++progress_.reached.at(static_cast<std::size_t>(stage)); }

  void sampled(Sample sample) override {
    if (id_ == ThreadId()) sample.rss_bytes = resident_bytes();
    progress_.collector.add(sample);
  }

  void failed(const std::string& reason) override {
    if (!progress_.errors.empty()) return;
    progress_.errors.push_back(fmt::format("process {}: {}", id_.process, reason));
  }

  void spend(Duration time) override { host_.stall(time); }
  CpuWait cpu_wait() override { return {}; }

 private:
  sim::Host& host_;
  ThreadId id_;
  Progress& progress_;
  std::optional<Worker> worker_;
};

class Simulation {
 public:
  Simulation(const Config& config, const Plan& plan, const OnPoint& on_point)
      : plan_(plan),
        is_dumbbell_(config.text("sim_topology") == "dumbbell"),
        progress_{Collector(plan.thread_count(), on_point)},
        network_(network_options(config)) {
    SettingTexts settings = config.library_settings();
    settings.erase("transport");
    const auto ring = static_cast<std::uint32_t>(config.integer("sim_rx_ring_packets"));
    for (int process = 0; process < static_cast<int>(plan.processes.size()); ++process) {
      const sim::Side side = process % 2 == 0 ? sim::Side::kLeft : sim::Side::kRight;
      for (int thread = 0; thread < static_cast<int>(plan.processes[process].size()); ++thread) {
        sim::Host& host = network_.add_host({.side = side, .rx_ring_packets = ring});
        threads_.emplace_back(host, plan, ThreadId{process, thread}, settings, progress_);
        addresses_.push_back(host.address());
      }
    }
  }

  RunRecord run() {
    for (SimulatedThread& thread : threads_) thread.worker().connect(addresses_);
    if (await(Stage::kConnected)) {
      for (SimulatedThread& thread : threads_) thread.worker().start();
      network_.schedule(plan_.warmup, [this] { network_.reset_stats(); });
      await(Stage::kMeasured);
    }
    const std::vector<Fact> network = network_facts();
    if (progress_.errors.empty()) {
      for (SimulatedThread& thread : threads_) thread.worker().stop(Ending::kInOrder);
      await(Stage::kDrained);
    }

    const ProcessRecord common = describe_process(0);
    std::vector<ProcessRecord> processes(plan_.processes.size(), common);
    for (SimulatedThread& thread : threads_) {
      thread.worker().stop(was_interrupted ? Ending::kInterrupted : Ending::kFailed);
      processes[thread.id().process].id = thread.id().process;
      processes[thread.id().process].threads.push_back(thread.worker().record());
    }
    for (ProcessRecord& process : processes) progress_.collector.add(std::move(process));
    RunRecord record = progress_.collector.take(progress_.errors);
    record.network = network;
    check_calls(record);
    return record;
  }

 private:
  bool await(Stage stage) {
    const std::size_t& there = progress_.reached.at(static_cast<std::size_t>(stage));
    network_.run_until(
        [&] { return there >= threads_.size() || !progress_.errors.empty() || was_interrupted; });
    if (was_interrupted) progress_.errors.emplace_back(kInterruptedText);
    return progress_.errors.empty();
  }

  sim::PortStats bottleneck() const {
    std::vector<sim::PortStats> ports;
    if (is_dumbbell_) {
      ports = {network_.bottleneck_stats(sim::Side::kLeft),
               network_.bottleneck_stats(sim::Side::kRight)};
    } else {
      for (const SimulatedThread& thread : threads_)
        ports.push_back(thread.host().downlink_stats());
    }
    return *std::ranges::max_element(ports, {}, &sim::PortStats::bytes);
  }

  std::vector<Fact> network_facts() const {
    const sim::NetworkStats stats = network_.stats();
    const sim::PortStats port = bottleneck();
    const auto count = [](std::uint64_t number) { return static_cast<std::int64_t>(number); };
    return {{"packets_sent", count(stats.sent_packets)},
            {"packets_lost", count(stats.lost_packets)},
            {"packets_marked", count(stats.marked_packets)},
            {"switch_drops", count(stats.switch_drops)},
            {"rx_ring_drops", count(stats.rx_ring_drops)},
            {"bottleneck_utilization", port.utilization},
            {"bottleneck_max_queued_bytes", count(port.max_queued_bytes)},
            {"bottleneck_queueing_p50_us", to_us(port.queueing_delay.quantile(0.5))},
            {"bottleneck_queueing_p99_us", to_us(port.queueing_delay.quantile(0.99))}};
  }

  const Plan& plan_;
  const bool is_dumbbell_;
  Progress progress_;
  std::vector<std::string> addresses_;
  std::list<SimulatedThread> threads_;
  // Last, so that the endpoints go before the workers that their callbacks use.
  sim::Network network_;
};

}  // namespace

void check_simulator_flags(const Config& config) {
  if (config.integer("sim_ecn_min_bytes") > config.integer("sim_ecn_max_bytes")) {
    throw BadUsage("--sim_ecn_min_bytes must be at most --sim_ecn_max_bytes");
  }
  if (config.is_given("mtu") && config.integer("mtu") < kSmallestSimulatedMtu) {
    throw BadUsage("--mtu must be at least {} when simulated", kSmallestSimulatedMtu);
  }
}

RunRecord simulate(Config& config, const OnPoint& on_point) {
  config.choose("mtu", std::int64_t{sim::NetworkOptions().mtu});
  // Each of a thousand hosts would touch a huge page.
  config.choose("hugepages", false);
  if (config.flag("sm_verbose")) logger()->set_level(spdlog::level::info);
  const Plan plan = make_plan(config);
  return Simulation(config, plan, on_point).run();
}

}  // namespace rpc::bench
