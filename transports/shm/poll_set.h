// Chooses the channels to read, so that a pass costs the same however many are idle.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "librpc/transport.h"
#include "transports/shm/channel.h"

namespace rpc::shm {

/// A channel is either polled on every pass, or parked until its peer rings the doorbell.
class PollSet {
 public:
  /// The most that one channel adds to a burst.
  static constexpr std::size_t kBurstPackets = 16;
  /// Up to this many are polled even when idle, and so keep their latency after a pause.
  static constexpr std::size_t kAlwaysPolled = 8;

  void add(Channel& channel);
  void remove(Channel& channel);
  void unpark(Channel& channel);

  Transport::Burst read(Time now) {
    if (polled_.size() != all_.size()) scan_parked(now);
    // The burst grows here rather than in `add`, which may be called while a burst is in use.
    if (burst_.size() < polled_.size() * kBurstPackets) burst_.resize(all_.size() * kBurstPackets);
    std::size_t count = 0;
    bool drained = true;
    for (Channel* channel : polled_) {
      const std::size_t more = channel->read({&burst_[count], kBurstPackets});
      drained = drained && more < kBurstPackets;
      count += more;
    }
    return {.packets = {burst_.data(), count}, .drained = drained};
  }

  /// Parks channels that had no traffic since the last call.
  void park_idle();
  /// Returns false if some channel has pending work.
  bool park_all();

  std::span<Channel* const> polled() const { return polled_; }

 private:
  void scan_parked(Time now);

  std::vector<Channel*> polled_;
  std::vector<Channel*> all_;
  std::vector<RxPacket> burst_;
  std::size_t next_scan_ = 0;
  Time last_scan_{};
};

}  // namespace rpc::shm
