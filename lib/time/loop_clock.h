// The clock as an endpoint's own thread uses it.
#pragma once

#include "lib/base/branch.h"
#include "lib/time/clock.h"

namespace rpc::detail {

/// Caches the last reading of the clock, which is recent enough for most purposes.
class LoopClock {
 public:
  explicit LoopClock(const Clock& clock) : clock_(clock), now_(clock.now()) {}

  Time now() const { return now_; }

  /// Reads the clock again. Call it after application or transport code may have run.
  Time refresh() {
    const Time now = clock_.now();
    return now_ = usually(now >= now_) ? now : clock_.continue_from(now_);
  }

  VirtualClock* simulated() const { return clock_.simulated(); }

 private:
  Clock clock_;
  Time now_;
};

}  // namespace rpc::detail
