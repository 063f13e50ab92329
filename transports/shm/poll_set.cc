#include "transports/shm/poll_set.h"

#include <algorithm>

namespace rpc::shm {

void PollSet::add(Channel& channel) {
  all_.push_back(&channel);
  polled_.push_back(&channel);
}

void PollSet::remove(Channel& channel) {
  std::erase(all_, &channel);
  std::erase(polled_, &channel);
}

void PollSet::unpark(Channel& channel) {
  if (!channel.is_parked()) return;
  channel.unpark();
  polled_.push_back(&channel);
}

void PollSet::park_idle() {
  std::size_t left = polled_.size();
  std::erase_if(polled_, [&](Channel* channel) {
    const bool parked = !channel->take_activity() && left > kAlwaysPolled && channel->park();
    if (parked) --left;
    return parked;
  });
}

bool PollSet::park_all() {
  std::erase_if(polled_, [](Channel* channel) { return channel->park(); });
  return polled_.empty();
}

// A spinning endpoint rarely checks its sockets, since that takes a system call. To notice traffic
// sooner, it also scans the parked rings round-robin, in a small, fixed share of its time.
void PollSet::scan_parked(Time now) {
  constexpr Duration kTimePerScan(200);
  constexpr std::int64_t kMaxScans = 64;
  const auto due = std::min(
      {(now - last_scan_) / kTimePerScan, kMaxScans, static_cast<std::int64_t>(all_.size())});
  if (due > 0) last_scan_ = now;
  for (std::int64_t scan = 0; scan < due; ++scan) {
    if (++next_scan_ >= all_.size()) next_scan_ = 0;
    if (all_[next_scan_]->is_readable()) unpark(*all_[next_scan_]);
  }
}

}  // namespace rpc::shm
