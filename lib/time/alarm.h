// The time of an endpoint's next timer.
#pragma once

#include <algorithm>

#include "librpc/types.h"

namespace rpc::detail {

/// Everything that wants to run later sets this too, so a pass with nothing due makes one check.
class Alarm {
 public:
  Time time() const { return time_; }
  bool is_due(Time now) const { return now >= time_; }

  void set_by(Time time) { time_ = std::min(time_, time); }
  void set_now() { time_ = Time(); }

  /// For the loop, once it has asked all of them for their next times.
  void reset(Time time) { time_ = time; }

 private:
  Time time_ = kNever;
};

}  // namespace rpc::detail
