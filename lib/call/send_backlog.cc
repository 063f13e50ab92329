#include "lib/call/send_backlog.h"

#include <algorithm>
#include <numeric>

namespace rpc::detail {

bool SendBacklog::sheds(std::size_t size, Duration timeout, Time now) {
  update_busy_time(now);
  // The rate that matters is that of the last timeout or so.
  const auto history_ns = static_cast<double>(timeout.count());
  if (busy_ns_ > history_ns) {
    sent_bytes_ *= history_ns / busy_ns_;
    busy_ns_ = history_ns;
  }
  if (!shedder_.is_overloaded(timeout, now)) return false;
  // One class more, since `size` may be an average that falls just short of its class.
  const std::size_t classes = std::min<std::size_t>(std::bit_width(size) + 2, unsent_.size());
  const std::uint64_t ahead =
      std::accumulate(unsent_.begin(), unsent_.begin() + classes, std::uint64_t{0});
  if (ahead == 0) return false;
  const auto time_to_send = [&](std::uint64_t bytes) {
    const double ns = static_cast<double>(bytes) * busy_ns_ / std::max(sent_bytes_, 1.0);
    return Duration(static_cast<std::int64_t>(std::min(ns, history_ns)));
  };
  return shedder_.sheds(time_to_send(ahead), timeout, time_to_send(size), now);
}

}  // namespace rpc::detail
