#include "benchmarks/rpc-bench/run/conductor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "benchmarks/rpc-bench/cluster/interrupt.h"

namespace rpc::bench {

Duration silence_limit(const Config& config) {
  return std::max<Duration>(config.duration("peer_timeout_ms"), std::chrono::seconds(3)) +
         std::chrono::seconds(2);
}

Conductor::Conductor(const Config& config, const Plan& plan, std::span<Link* const> links,
                     bool own_samples_only, const OnPoint& on_point)
    : plan_(plan),
      links_(links),
      start_timeout_(config.duration("start_timeout_ms")),
      own_samples_only_(own_samples_only),
      board_(true, silence_limit(config)),
      collector_(own_samples_only ? plan.processes.front().size() : plan.thread_count(), on_point),
      addresses_(plan.thread_count()),
      progress_(links.size()) {
  for (std::size_t process = 0; process < links.size(); ++process) {
    board_.add(static_cast<int>(process), *links[process]);
  }
}

RunRecord Conductor::run() {
  const auto order_and_await = [this](const Message& order, Stage stage,
                                      std::optional<Duration> patience = {}) {
    board_.send_to_all(order);
    return await(stage, patience);
  };
  const bool is_clean =
      await(Stage::kListening, start_timeout_) &&
      order_and_await(message::Connect{addresses_}, Stage::kConnected, start_timeout_) &&
      order_and_await(message::Start{}, Stage::kMeasured) &&
      order_and_await(message::Stop{Ending::kInOrder}, Stage::kDrained);
  if (!is_clean) {
    board_.send_to_all(message::Stop{ending_});
    await_drain_briefly();
    if (was_interrupted) give_up_on_silent_ranks();
  }
  board_.send_to_all(message::Finish{});
  await_records();
  RunRecord run = collector_.take(errors_);
  check_calls(run);
  return run;
}

bool Conductor::await(Stage stage, std::optional<Duration> patience) {
  const WallClock::time_point start = WallClock::now();
  while (errors_.empty() && !behind(stage).empty()) {
    handle_next();
    if (patience && WallClock::now() - start > *patience) {
      note_error(fmt::format("process {} did not {} within {:g} s (--start_timeout_ms)",
                             fmt::join(behind(stage), ", "),
                             stage == Stage::kListening ? "open its endpoints" : "connect",
                             to_seconds(*patience)));
    }
  }
  return errors_.empty();
}

// Once all have stopped, none takes another's leaving for a failure.
void Conductor::await_drain_briefly() {
  const WallClock::time_point deadline = WallClock::now() + std::chrono::milliseconds(500);
  while (!behind(Stage::kDrained).empty() && WallClock::now() < deadline) handle_next();
}

// When a rank dies, MPI's launcher interrupts the others and kills them a second later. An MPI link
// never shows the death, and waiting out its silence would cost the report.
void Conductor::give_up_on_silent_ranks() {
  for (const int process : behind(Stage::kDrained)) {
    if (links_[process]->fd() >= 0) continue;
    note_error(fmt::format("process {} stopped answering", process));
    board_.remove(process);
  }
}

void Conductor::await_records() {
  while (!board_.empty()) handle_next();
}

void Conductor::handle_next() {
  if (was_interrupted && errors_.empty()) note_error(kInterruptedText);
  std::optional<Switchboard::Arrival> arrival = board_.next();
  if (!arrival) return;
  Message& news = arrival->message;
  auto& progress = progress_[arrival->from];
  if (const auto* listening = std::get_if<message::Listening>(&news)) {
    addresses_.at(listening->thread_index) = listening->address;
    ++progress[static_cast<std::size_t>(Stage::kListening)];
  } else if (const auto* reached = std::get_if<message::Reached>(&news)) {
    ++progress.at(static_cast<std::size_t>(reached->stage));
  } else if (const auto* sample = std::get_if<Sample>(&news)) {
    if (!own_samples_only_ || arrival->from == 0) collector_.add(*sample);
  } else if (auto* record = std::get_if<ProcessRecord>(&news)) {
    collector_.add(std::move(*record));
    board_.remove(arrival->from);
  } else if (const auto* failure = std::get_if<message::Failure>(&news)) {
    // What fails after the first error follows from it, unless a process is lost.
    if (errors_.empty() || failure->is_gone) note_error(failure->reason);
    if (failure->is_gone) board_.remove(arrival->from);
  }
}

std::vector<int> Conductor::behind(Stage stage) const {
  std::vector<int> late;
  for (int process = 0; process < static_cast<int>(progress_.size()); ++process) {
    const std::size_t there = progress_[process][static_cast<std::size_t>(stage)];
    if (there < plan_.processes[process].size() && board_.has(process)) late.push_back(process);
  }
  return late;
}

void Conductor::note_error(const std::string& reason) {
  if (errors_.empty()) {
    ending_ = reason.ends_with(kInterruptedText) ? Ending::kInterrupted : Ending::kFailed;
  }
  errors_.push_back(reason);
}

}  // namespace rpc::bench
