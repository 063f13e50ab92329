// Runs a plan on the simulated network, in one thread and in simulated time.
#include <librpc/log.h>
#include <librpc/sim.h>
#include <spdlog/logger.h>

#include <list>

#include "benchmarks/rpc-bench/load/worker.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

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

struct SimulatedThread : WorkerHost {
  SimulatedThread(sim::Host& own_host, const Plan& plan, ThreadId own_id,
                  const SettingTexts& settings, Collector& run_collector)
      : host(own_host),
        id(own_id),
        collector(run_collector),
        worker(*value_or_throw(host.start(endpoint_options(settings, plan, id))), plan, id, *this) {
    collector.add(id.process, Reached{Stage::kListening, plan.of(id).index, host.address()});
  }

  void reached(Stage stage) override { collector.add(id.process, Reached{stage}); }
  void failed(const std::string& reason) override { collector.add(id.process, Failure{reason}); }
  void spend(Duration time) override { host.stall(time); }
  CpuWait cpu_wait() override { return {}; }

  void sampled(Sample sample) override {
    if (id.process == 0 && id.thread == 0) sample.rss_bytes = resident_bytes();
    collector.add(id.process, std::move(sample));
  }

  sim::Host& host;
  const ThreadId id;
  Collector& collector;
  Worker worker;
};

std::vector<Fact> network_facts(const Config& config, const sim::Network& network,
                                const std::list<SimulatedThread>& threads) {
  std::vector<sim::PortStats> ports;
  if (config.text("sim_topology") == "dumbbell") {
    ports = {network.bottleneck_stats(sim::Side::kLeft),
             network.bottleneck_stats(sim::Side::kRight)};
  } else {
    for (const SimulatedThread& thread : threads) ports.push_back(thread.host.downlink_stats());
  }
  const sim::PortStats& busiest = *std::ranges::max_element(ports, {}, &sim::PortStats::bytes);
  const sim::NetworkStats stats = network.stats();
  const auto count = [](std::uint64_t number) { return static_cast<std::int64_t>(number); };
  return {{"packets_sent", count(stats.sent_packets)},
          {"packets_lost", count(stats.lost_packets)},
          {"packets_marked", count(stats.marked_packets)},
          {"switch_drops", count(stats.switch_drops)},
          {"rx_ring_drops", count(stats.rx_ring_drops)},
          {"bottleneck_utilization", busiest.utilization},
          {"bottleneck_max_queued_bytes", count(busiest.max_queued_bytes)},
          {"bottleneck_queueing_p50_us", to_us(busiest.queueing_delay.quantile(0.5))},
          {"bottleneck_queueing_p99_us", to_us(busiest.queueing_delay.quantile(0.99))}};
}

}  // namespace

RunRecord simulate(Config& config, const OnSample& on_sample) {
  config.choose("mtu", std::int64_t{sim::NetworkOptions().mtu});
  // There may be a thousand hosts, and each would otherwise touch a huge page.
  config.choose("hugepages", false);
  if (config.flag("sm_verbose")) logger()->set_level(spdlog::level::info);
  const Plan plan = make_plan(config);
  SettingTexts settings = config.library_settings();
  settings.erase("transport");

  Collector collector(plan, on_sample);
  collector.begin(Stage::kListening);
  std::list<SimulatedThread> threads;
  // Declared last, so that the endpoints are destroyed before the workers that their callbacks use.
  sim::Network network(network_options(config));
  const auto ring = static_cast<std::uint32_t>(config.integer("sim_rx_ring_packets"));
  for (ThreadId id; id.process < std::ssize(plan.processes); ++id.process) {
    const sim::Side side = id.process % 2 == 0 ? sim::Side::kLeft : sim::Side::kRight;
    for (id.thread = 0; id.thread < std::ssize(plan.processes[id.process]); ++id.thread) {
      threads.emplace_back(network.add_host({.side = side, .rx_ring_packets = ring}), plan, id,
                           settings, collector);
    }
  }

  const auto advance = [&](Stage stage) {
    if (collector.has_failed()) return;
    const Advance order = collector.begin(stage);
    for (SimulatedThread& thread : threads) thread.worker.advance(order);
    if (stage == Stage::kMeasured) network.schedule(plan.warmup, [&] { network.reset_stats(); });
    network.run_until(
        [&] { return collector.behind().empty() || collector.has_failed() || was_interrupted; });
    if (was_interrupted) collector.fail(kInterruptedText);
  };
  advance(Stage::kConnected);
  advance(Stage::kMeasured);
  std::vector<Fact> facts = network_facts(config, network, threads);
  advance(Stage::kDrained);

  std::vector<ProcessRecord> processes(plan.processes.size(), describe_process(0));
  for (SimulatedThread& thread : threads) {
    if (collector.has_failed()) thread.worker.advance(collector.begin(Stage::kDrained));
    processes[thread.id.process].id = thread.id.process;
    processes[thread.id.process].threads.push_back(thread.worker.record());
  }
  RunRecord run = collector.take();
  run.processes = std::move(processes);
  run.network = std::move(facts);
  check_calls(run);
  return run;
}

}  // namespace rpc::bench
