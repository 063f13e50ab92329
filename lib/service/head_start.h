// How long a channel waits for a new server before it sends that server's calls to another.
#pragma once

#include <algorithm>
#include <chrono>

#include "librpc/types.h"

namespace rpc::detail {

/// Lasts 250 ms, the Connection Attempt Delay of RFC 8305. A pause in which nobody polls the
/// endpoint counts as only one step, since the server could not have been heard from in it.
class HeadStart {
 public:
  bool is_over() const { return left_ <= Duration::zero(); }
  void end() { left_ = Duration::zero(); }

  /// The first call starts the clock. The next is due at `next_step()`, or earlier.
  void advance(Time now) {
    if (advanced_at_ != kNever) left_ -= std::min(now - advanced_at_, kStep);
    advanced_at_ = now;
  }
  Time next_step() const { return advanced_at_ + std::min(left_, kStep); }

 private:
  static constexpr Duration kStep = std::chrono::milliseconds(25);

  Duration left_ = std::chrono::milliseconds(250);
  Time advanced_at_ = kNever;
};

}  // namespace rpc::detail
