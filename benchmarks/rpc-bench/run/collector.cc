#include "benchmarks/rpc-bench/run/collector.h"

#include <algorithm>
#include <utility>

#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {

Json sample_json(const Sample& sample, Duration time) {
  Json results = tally_json(sample.tally);
  Json point = {{"time_seconds", to_seconds(time)}};
  for (const char* name : {"measured_seconds", "rpcs_per_second", "goodput_gbps", "sent_gbps"}) {
    point[name] = results[name].is_null() ? Json(0) : results[name];
  }
  for (const char* name : {"p50", "p99"}) point["latency_us"][name] = results["latency_us"][name];
  point["retransmissions"] = results["retransmissions"];
  point["rss_bytes"] = sample.rss_bytes;
  return point;
}

Collector::Collector(const Plan& plan, OnSample on_sample, std::optional<int> only_process)
    : plan_(plan),
      on_sample_(std::move(on_sample)),
      only_process_(only_process),
      addresses_(plan.thread_count()) {}

void Collector::add(int process, Message message) {
  if (const auto* reached = std::get_if<Reached>(&message)) {
    if (reached->stage != stage_ || !behind_.contains(process)) return;
    if (stage_ == Stage::kListening) addresses_.at(reached->thread_index) = reached->address;
    if (--behind_[process] == 0) behind_.erase(process);
  } else if (const auto* sample = std::get_if<Sample>(&message)) {
    if (process == only_process_.value_or(process)) add_sample(*sample);
  } else if (auto* record = std::get_if<ProcessRecord>(&message)) {
    run_.processes.push_back(std::move(*record));
    ended_.insert(process);
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    // Later errors usually follow from the first, but the loss of a process is always worth
    // telling.
    if (has_failed() && !failure->is_gone) return;
    fail(fmt::format("process {}{} {}", process, failure->is_gone ? "" : ":", failure->reason));
    if (failure->is_gone) ended_.insert(process);
  }
  if (ended_.contains(process)) behind_.erase(process);
}

void Collector::add_sample(const Sample& sample) {
  PartialSample& partial = partial_samples_[sample.index];
  partial.merged.tally.merge(sample.tally);
  partial.merged.rss_bytes += sample.rss_bytes;
  partial.total_elapsed += sample.tally.elapsed;
  const auto expected =
      only_process_ ? std::ssize(plan_.processes[*only_process_]) : plan_.thread_count();
  if (++partial.threads < expected) return;
  // Each thread is sometimes late and then catches up. Taking the longest interval each time would
  // add up to more than the measured time, so this takes the mean.
  partial.merged.tally.elapsed = partial.total_elapsed / partial.threads;
  time_ += partial.merged.tally.elapsed;
  if (on_sample_) on_sample_(partial.merged, time_);
  partial_samples_.erase(sample.index);
}

Advance Collector::begin(Stage stage) {
  // An error during the drain repeats its order, but a thread reports each stage only once.
  if (std::exchange(stage_, stage) != stage) {
    for (int process = 0; process < std::ssize(plan_.processes); ++process) {
      if (!ended_.contains(process)) behind_[process] = plan_.processes[process].size();
    }
  }
  if (stage == Stage::kConnected) return {stage, addresses_};
  if (!has_failed()) return {stage};
  const bool is_interrupt = run_.errors.front().ends_with(kInterruptedText);
  return {stage, {}, is_interrupt ? Drain::kForget : Drain::kCountAsFailed};
}

RunRecord Collector::take() {
  std::ranges::sort(run_.processes, {}, &ProcessRecord::id);
  return std::move(run_);
}

void check_calls(RunRecord& run) {
  std::uint64_t made = 0;
  std::uint64_t unanswered = 0;
  std::uint64_t served = 0;
  for (const ThreadRecord* thread : run.threads()) {
    made += thread->calls_made;
    unanswered += thread->calls_unanswered;
    served += thread->requests_served;
  }
  // Comparing the totals works without --verify, and for payloads too short to carry a tag.
  if (run.errors.empty() && (served > made || served < made - unanswered)) {
    run.errors.push_back(
        fmt::format("{} calls were made, but handlers ran {} times", made, served));
  }
  const Tally total = total_of(run);
  if (total.corrupted > 0)
    run.errors.push_back(fmt::format("{} messages had wrong bytes", total.corrupted));
  if (total.duplicated > 0)
    run.errors.push_back(fmt::format("{} requests ran twice", total.duplicated));
}

}  // namespace rpc::bench
