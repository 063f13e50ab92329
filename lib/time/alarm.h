// The time of an endpoint's next timer.
#pragma once

#include <algorithm>

#include "librpc/types.h"

namespace rpc::detail {

/// The earliest deadline of all the endpoint's timer sources, so that a loop pass with nothing due
/// makes only one comparison.
class Alarm {
 public:
  Time time() const { return time_; }
  bool is_due(Time now) const { return now >= time_; }

  void set_by(Time time) { time_ = std::min(time_, time); }
  void set_now() { time_ = Time(); }

  /// Called by the event loop after it has collected the next deadline of every source.
  void reset(Time time) { time_ = time; }

 private:
  Time time_ = kNever;
};

}  // namespace rpc::detail
