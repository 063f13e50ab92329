#include "benchmarks/peers/driver/schedule.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "benchmarks/peers/driver/core_speed.h"
#include "benchmarks/peers/driver/intrusion.h"

namespace rpc::peers {
namespace {

class Schedule {
 public:
  Schedule(const Contenders& contenders, const Plan& plan, const CpuPair& cpus)
      : contenders_(contenders), plan_(plan), cpus_(cpus) {}

  bool is_complete(const std::vector<Row>& rows) const {
    const auto complete_in = [&](Distance distance) {
      return std::ranges::all_of(rows, [&](const Row& row) { return has_enough(row, distance); });
    };
    const bool near = complete_in(Distance::kNear);
    const bool far = complete_in(Distance::kFar);
    if (plan_.state == "any") return near || far;
    return (near || plan_.state == "far") && (far || plan_.state == "near");
  }

  bool has_failed(const Row& row) const {
    return std::ranges::any_of(row.contenders(),
                               [&](const auto& name) { return outcome.failed.contains(name); });
  }

  /// Starts a round unless the row has enough in the present state, and says whether it did.
  bool offer_turn(const Row& row) {
    const Distance distance = probe();
    if (has_enough(row, distance) || has_failed(row)) return false;
    Round round;
    bool feels_distance = false;
    for (const std::string& name : row.contenders()) {
      const std::optional<Sample> sample = run(name, distance);
      if (!sample) return true;
      round[name] = *sample;
      feels_distance |= contenders_.at(name).feels_distance;
    }
    for (const Distance each : {Distance::kNear, Distance::kFar}) {
      if (each == distance || !feels_distance) outcome.results.add(row, each, round);
    }
    outcome.speeds.push_back(instructions_per_ns(cpus_));
    return true;
  }

  Outcome outcome;

 private:
  /// Returns nothing if the run failed, was disturbed, or did not end in the state `distance`.
  std::optional<Sample> run(const std::string& name, Distance distance) {
    const Contender& contender = contenders_.at(name);
    const Intrusion intrusion(cpus_);
    Sample sample;
    try {
      sample = contender.run();
    } catch (const std::exception& error) {
      std::cerr << name << ": " << error.what() << '\n';
      outcome.failed.insert(name);
      return std::nullopt;
    }
    const char* flaw = nullptr;
    if (intrusion.is_notable()) {
      ++outcome.disturbed_rounds;
      flaw = " (disturbed)";
    } else if (contender.feels_distance && probe() != distance) {
      ++outcome.straddling_rounds;
      flaw = " (the state changed)";
    }
    if (plan_.verbose) {
      std::cerr << absl::StrFormat("%-26s %-4s", name, name_of(distance));
      for (const auto& [metric, value] : sample) std::cerr << absl::StrFormat(" %9.4g", value);
      std::cerr << (flaw != nullptr ? flaw : "") << '\n';
    }
    if (flaw != nullptr) return std::nullopt;
    return sample;
  }

  Distance probe() const { return probe_distance(cpus_, plan_.far_ns); }

  bool has_enough(const Row& row, Distance distance) const {
    return outcome.results.rounds(row, distance).size() >= plan_.runs;
  }

  const Contenders& contenders_;
  const Plan& plan_;
  CpuPair cpus_;
};

}  // namespace

Outcome run_interleaved(const Contenders& contenders, std::vector<Row> rows, const Plan& plan,
                        const CpuPair& cpus) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::seconds(plan.max_seconds);
  Schedule schedule(contenders, plan, cpus);
  while (!schedule.is_complete(rows) && Clock::now() < end) {
    bool has_run = false;
    for (const Row& row : rows) {
      if (Clock::now() >= end) break;
      has_run |= schedule.offer_turn(row);
    }
    std::erase_if(rows, [&](const Row& row) { return schedule.has_failed(row); });
    // The hypervisor may move a virtual CPU that has been idle, so sleeping can change the state.
    if (!has_run) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return std::move(schedule.outcome);
}

}  // namespace rpc::peers
