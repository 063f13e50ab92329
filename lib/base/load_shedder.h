// Decides how long a call with a deadline may wait in a queue.
#pragma once

#include "librpc/types.h"

namespace rpc::detail {

/// A burst may use all the time that its calls can spare. But in a queue that stays that long,
/// every answer is only just in time, and any jitter makes it late. So once a queue has failed a
/// call, it lets calls use half of their spare time, until it has failed none for a while.
class LoadShedder {
 public:
  /// `slack` is the call's timeout, less the time that its own work takes.
  bool is_overloaded(Duration slack, Time now) const {
    return overloaded_at_ != kNever && (now - overloaded_at_) / 4 < slack;
  }

  Duration longest_wait(Duration slack, Time now) const {
    return is_overloaded(slack, now) ? slack / 2 : slack;
  }

  /// A call was shed, or missed its deadline.
  void on_overload(Time now) { overloaded_at_ = now; }

  /// For a queue that may be slow for other reasons than load, and so sheds only after a miss.
  bool sheds(Duration wait, Duration timeout, Duration work, Time now) {
    if (!is_overloaded(timeout, now) || wait <= (timeout - work) / 2) return false;
    on_overload(now);
    return true;
  }

 private:
  Time overloaded_at_ = kNever;
};

}  // namespace rpc::detail
