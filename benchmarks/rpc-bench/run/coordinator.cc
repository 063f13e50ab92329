// Takes the processes of a run through its stages.
#include <fmt/ranges.h>

#include <algorithm>

#include "benchmarks/rpc-bench/cluster/poller.h"
#include "benchmarks/rpc-bench/run/launch.h"

namespace rpc::bench {
namespace {

// This is longer than the library's peer timeout, whose failed sessions give the better message.
Duration silence_limit(const Config& config) {
  using namespace std::chrono_literals;
  return std::max<Duration>(config.duration("peer_timeout_ms"), 3s) + 2s;
}

void collect(Poller::Arrival arrival, Poller& poller, Collector& collector) {
  // A member exits after sending its record, and that must not count as a failure.
  if (std::holds_alternative<ProcessRecord>(arrival.message)) poller.remove(arrival.from);
  collector.add(arrival.from, std::move(arrival.message));
}

}  // namespace

RunRecord coordinate(const Config& config, std::span<Link* const> links, Collector collector) {
  Poller poller(silence_limit(config));
  for (int process = 0; process < std::ssize(links); ++process)
    poller.add(process, *links[process]);

  // Returns the processes that have not reached the stage when the time is up or the run fails.
  const auto advance = [&](Stage stage, Duration timeout) {
    const Advance order = collector.begin(stage);
    if (stage != Stage::kListening) poller.send_to_all(order);
    const bool ignores_errors = collector.has_failed() || stage == Stage::kReported;
    const WallClock::time_point start = WallClock::now();
    while (!collector.behind().empty() && WallClock::now() - start < timeout &&
           (ignores_errors || !collector.has_failed())) {
      if (was_interrupted && !collector.has_failed()) collector.fail(kInterruptedText);
      if (auto arrival = poller.next()) collect(*std::move(arrival), poller, collector);
    }
    std::vector<int> late;
    for (const auto& [process, threads] : collector.behind()) late.push_back(process);
    return late;
  };

  const Duration start_timeout = config.duration("start_timeout_ms");
  for (const Stage stage :
       {Stage::kListening, Stage::kConnected, Stage::kMeasured, Stage::kDrained}) {
    const auto late = advance(stage, stage <= Stage::kConnected ? start_timeout : Duration::max());
    if (!late.empty() && !collector.has_failed()) {
      collector.fail(fmt::format("process {} did not {} within {:g} s (--start_timeout_ms)",
                                 fmt::join(late, ", "),
                                 stage == Stage::kListening ? "open its endpoints" : "connect",
                                 to_seconds(start_timeout)));
    }
    if (collector.has_failed()) break;
  }
  if (collector.has_failed()) {
    // All processes stop before any exits, so that none reports a peer's exit as another failure.
    for (const int process : advance(Stage::kDrained, std::chrono::milliseconds(500))) {
      // When an MPI rank dies, mpirun interrupts the others and kills them a second later. An MPI
      // link does not show the death, and waiting for the silence limit would lose the report.
      if (!was_interrupted || links[process]->fd() >= 0) continue;
      collector.add(process, Failure{"stopped answering", true});
      poller.remove(process);
    }
  }
  advance(Stage::kReported, Duration::max());
  RunRecord run = collector.take();
  check_calls(run);
  return run;
}

RunRecord relay(const Config& config, Link& coordinator, Link& member, int process,
                Collector collector) {
  Poller poller(silence_limit(config));
  poller.add(0, coordinator);
  poller.add(process, member);
  bool sent_interrupt = false;
  bool has_coordinator = true;
  while (!poller.empty()) {
    if (was_interrupted && !std::exchange(sent_interrupt, true))
      coordinator.send(Failure{kInterruptedText});
    std::optional<Poller::Arrival> arrival = poller.next();
    if (!arrival) continue;
    auto& [from, message] = *arrival;
    if (from == process) {
      if (has_coordinator) coordinator.send(message);
      collect(*std::move(arrival), poller, collector);
    } else if (auto* end = std::get_if<End>(&message)) {
      RunRecord run = collector.take();
      run.errors = std::move(end->errors);
      return run;
    } else if (!std::holds_alternative<Failure>(message)) {
      member.send(message);
    } else {
      // The coordinator is gone, so this launcher ends its own member's run.
      has_coordinator = false;
      collector.add(0, std::move(message));
      member.send(Advance{Stage::kDrained, {}, Drain::kCountAsFailed});
      member.send(Advance{Stage::kReported});
    }
  }
  return collector.take();
}

}  // namespace rpc::bench
