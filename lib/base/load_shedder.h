// Decides how long a call with a deadline may wait in a queue.
#pragma once

#include "librpc/types.h"

namespace rpc::detail {

/// In a burst, calls may wait for all of their slack. But if a queue stays that long, every answer
/// is only just in time, and any jitter makes it late. So once a call is shed or late, calls may
/// wait for only half of their slack, until four of its timeouts pass without another failure.
/// Calls with much longer timeouts are not affected.
class LoadShedder {
 public:
  bool is_overloaded(Duration timeout, Time now) const {
    return now < until_ && timeout / 4 <= timeout_;
  }

  /// `slack` is the call's timeout, less the time that its own work takes.
  Duration longest_wait(Duration slack, Time now) const {
    return is_overloaded(slack, now) ? slack / 2 : slack;
  }

  /// Records that a call was shed, or missed its deadline.
  void on_overload(Duration timeout, Time now) {
    if (now + 4 * timeout < until_) return;
    until_ = now + 4 * timeout;
    timeout_ = timeout;
  }

 private:
  Time until_;
  Duration timeout_{};
};

}  // namespace rpc::detail
