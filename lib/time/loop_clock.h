// The clock as an endpoint's own thread uses it.
#pragma once

#include "lib/time/clock.h"

namespace rpc::detail {

/// Caches the last reading of the clock, which is recent enough for most purposes.
class LoopClock {
 public:
  explicit LoopClock(const Clock& clock) : clock_(clock), now_(clock.now()) {}

  Time now() const { return now_; }

  /// Reads the clock again. Call it after application or transport code may have run.
  Time refresh() { return now_ = clock_.now(); }

  VirtualClock* simulated() const { return clock_.simulated(); }

 private:
  Clock clock_;
  Time now_;
};

}  // namespace rpc::detail
