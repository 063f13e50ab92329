// The clock as an endpoint's own thread uses it.
#pragma once

#include "lib/time/clock.h"

namespace rpc::detail {

/// Remembers its last reading, which is fresh enough for most purposes and costs nothing to use.
class LoopClock {
 public:
  explicit LoopClock(const Clock& clock) : clock_(clock), now_(clock.now()) {}

  Time now() const { return now_; }

  /// For when the application's code, or the transport's, may have run since the last reading.
  Time refresh() { return now_ = clock_.now(); }

  VirtualClock* simulated() const { return clock_.simulated(); }

 private:
  Clock clock_;
  Time now_;
};

}  // namespace rpc::detail
