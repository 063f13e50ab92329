// Waits for messages on several links, and detects a process that has died or hangs.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"

namespace rpc::bench {

using WallClock = std::chrono::steady_clock;

class Poller {
 public:
  struct Arrival {
    int from = 0;
    Message message;
  };

  enum class Heartbeats : std::uint8_t { kNone, kSend };

  /// A link that is silent for `silence_limit` is treated as closed.
  explicit Poller(Heartbeats heartbeats = Heartbeats::kNone,
                  Duration silence_limit = Duration::max())
      : heartbeats_(heartbeats), silence_limit_(silence_limit) {}

  void add(int process, Link& link) { peers_.push_back({process, &link}); }
  void remove(int process);
  bool has(int process) const;
  bool empty() const { return peers_.empty(); }

  void send_to_all(const Message& message);

  /// Returns nothing after 100 ms or on a signal. A link that closes gives a `Failure`, and is
  /// removed.
  std::optional<Arrival> next();

 private:
  struct Peer {
    int process = 0;
    Link* link = nullptr;
    Duration silent_for{};
  };

  std::optional<Message> receive(Peer& peer);

  Heartbeats heartbeats_;
  Duration silence_limit_;
  std::vector<Peer> peers_;
  std::size_t turn_ = 0;
  WallClock::time_point last_call_ = WallClock::now();
  WallClock::time_point last_heartbeat_ = last_call_;
  WallClock::time_point last_activity_ = last_call_;
};

}  // namespace rpc::bench
