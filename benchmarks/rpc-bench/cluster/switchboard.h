// Waits for messages on several links, and notices a process that has died or hangs.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"

namespace rpc::bench {

using WallClock = std::chrono::steady_clock;

class Switchboard {
 public:
  struct Arrival {
    int from = 0;
    Message message;
  };

  /// With `beats`, it sends heartbeats. With a `silence`, it gives up on a link that sends none.
  explicit Switchboard(bool beats = false, std::optional<Duration> silence = {})
      : beats_(beats), silence_(silence) {}

  void add(int process, Link& link) { lines_.push_back({process, &link}); }
  void remove(int process);
  bool has(int process) const;
  bool empty() const { return lines_.empty(); }

  void send_to_all(const Message& message);

  /// Returns nothing after a tenth of a second or on a signal. The last from a link that ends is a
  /// `Failure` that names its process.
  std::optional<Arrival> next();

 private:
  struct Line {
    int process = 0;
    Link* link = nullptr;
    Duration silent_for{};
  };

  std::optional<Arrival> take_from(Line& line);
  void wait();

  bool beats_;
  std::optional<Duration> silence_;
  std::vector<Line> lines_;
  std::size_t turn_ = 0;
  WallClock::time_point last_wait_ = WallClock::now();
  WallClock::time_point last_beat_ = last_wait_;
  WallClock::time_point last_news_ = last_wait_;
};

}  // namespace rpc::bench
