// Finds out, while a task is repeated, whether an optional step makes it faster.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace rpc::dpdk {

/// Each period starts with a trial, which times the task once without the step and once with it. It
/// takes two trials in a row to reverse a settled choice, so one interrupted run changes nothing.
class TimedChoice {
 public:
  static constexpr std::uint32_t kPeriod = 256;

  /// `task(bool takes_step)` returns how much work it did. `read_clock()` may count in any unit.
  template <typename ReadClock, typename Task>
  void run(ReadClock read_clock, Task task) {
    const std::uint32_t turn = runs_++ % kPeriod;
    if (turn > 1) return static_cast<void>(task(votes_ >= kVotesToTakeStep));
    const auto start = read_clock();
    const std::size_t work = task(turn == 1);
    const double speed = static_cast<double>(work) / static_cast<double>(read_clock() - start + 1);
    if (turn == 1) votes_ = std::clamp(votes_ + (speed > speed_without_ ? 1 : -1), 0, kMostVotes);
    speed_without_ = speed;
  }

 private:
  static constexpr int kVotesToTakeStep = 2;
  static constexpr int kMostVotes = 3;

  std::uint32_t runs_ = 0;
  int votes_ = 0;
  double speed_without_ = 0;
};

}  // namespace rpc::dpdk
