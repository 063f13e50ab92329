#include "schedule.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "core_speed.h"
#include "intrusion.h"

namespace rpc::peers {
namespace {

class Schedule {
 public:
  Schedule(const Plan& plan, const CpuPair& cpus) : plan_(plan), cpus_(cpus) {}

  bool is_complete(const std::vector<std::string>& names) const {
    const auto complete_in = [&](Distance distance) {
      return std::ranges::all_of(names,
                                 [&](const auto& name) { return has_enough(name, distance); });
    };
    const bool near = complete_in(Distance::kNear);
    const bool far = complete_in(Distance::kFar);
    if (plan_.state == "any") return near || far;
    return (near || plan_.state == "far") && (far || plan_.state == "near");
  }

  /// Runs the contender unless it has enough in the present state, and says whether it did.
  bool offer_turn(const std::string& name, const Contender& contender) {
    const double before_ns = line_round_trip_ns(cpus_);
    if (has_enough(name, classify(before_ns))) return false;
    const Intrusion intrusion(cpus_);
    const Sample sample = contender.run();
    const bool was_disturbed = intrusion.is_notable();
    const double speed = instructions_per_ns(cpus_);
    const double after_ns = line_round_trip_ns(cpus_);
    if (was_disturbed) {
      ++outcome.disturbed_runs;
    } else if (!contender.feels_distance) {
      outcome.results.add(name, Distance::kNear, sample);
      outcome.results.add(name, Distance::kFar, sample);
    } else if (classify(before_ns) == classify(after_ns)) {
      outcome.results.add(name, classify(after_ns), sample);
      outcome.speeds.push_back(speed);
    } else {
      ++outcome.straddling_runs;
    }
    if (plan_.verbose) {
      std::cerr << absl::StrFormat("%-26s line %3.0f, %3.0f ns, speed %4.1f:", name, before_ns,
                                   after_ns, speed);
      for (const auto& [metric, value] : sample) std::cerr << absl::StrFormat(" %9.4g", value);
      std::cerr << (was_disturbed ? " (disturbed)\n" : "\n");
    }
    return true;
  }

  Outcome outcome;

 private:
  Distance classify(double line_ns) const {
    return line_ns < plan_.far_ns ? Distance::kNear : Distance::kFar;
  }

  bool has_enough(const std::string& name, Distance distance) const {
    return outcome.results.count(name, distance) >= plan_.runs;
  }

  const Plan& plan_;
  CpuPair cpus_;
};

}  // namespace

Outcome run_interleaved(const Contenders& contenders, std::vector<std::string> order,
                        const Plan& plan, const CpuPair& cpus) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::seconds(plan.max_seconds);
  Schedule schedule(plan, cpus);
  while (!schedule.is_complete(order) && Clock::now() < end) {
    bool has_run = false;
    for (const std::string& name : order) {
      if (Clock::now() >= end) break;
      try {
        has_run |= schedule.offer_turn(name, contenders.at(name));
      } catch (const std::exception& error) {
        std::cerr << name << ": " << error.what() << '\n';
        schedule.outcome.failed.push_back(name);
      }
    }
    for (const std::string& name : schedule.outcome.failed) std::erase(order, name);
    // CPUs that fall idle are placed anew when they wake.
    if (!has_run) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return std::move(schedule.outcome);
}

}  // namespace rpc::peers
