// Waits for messages on several links, and detects a process that has died or hangs.
#pragma once

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"

namespace rpc::bench {

/// While it waits, it sends heartbeats on every link.
class Poller {
 public:
  struct Arrival {
    int from = 0;
    Message message;
  };

  /// A link that is silent for `silence_limit` is treated as closed.
  explicit Poller(Duration silence_limit) : silence_limit_(silence_limit) {}

  void add(int process, Link& link) { peers_.push_back({process, &link}); }

  void remove(int process) {
    std::erase_if(peers_, [process](const Peer& peer) { return peer.process == process; });
  }

  bool empty() const { return peers_.empty(); }

  void send_to_all(const Message& message) {
    for (const Peer& peer : peers_) peer.link->send(message);
  }

  /// Returns nothing after 100 ms or on a signal. A link that closes gives a `Failure`, and is
  /// removed.
  std::optional<Arrival> next() {
    using namespace std::chrono_literals;
    const WallClock::time_point now = WallClock::now();
    // The cap keeps a pause of this process, as after Ctrl-Z, from counting as the peers' silence.
    const Duration passed = std::min<Duration>(now - std::exchange(last_call_, now), 500ms);
    for (Peer& peer : peers_) peer.silent_for += passed;
    if (now - last_heartbeat_ >= kHeartbeatInterval) {
      last_heartbeat_ = now;
      send_to_all(Heartbeat{});
    }
    int timeout_ms = 100;
    std::vector<pollfd> descriptors;
    while (descriptors.size() < peers_.size()) {
      Peer& peer = peers_[++turn_ % peers_.size()];
      const int process = peer.process;
      if (std::optional<Message> message = receive(peer)) {
        if (!std::holds_alternative<Sample>(*message)) last_activity_ = now;
        return Arrival{process, *std::move(message)};
      }
      descriptors.push_back({peer.link->fd(), POLLIN, 0});
      // A link with no descriptor must be polled. That takes CPU time from the measured threads, so
      // it is done often only while the run is changing stages.
      if (peer.link->fd() < 0) timeout_ms = now - last_activity_ < 100ms ? 1 : 20;
    }
    poll(descriptors.data(), descriptors.size(), timeout_ms);
    return std::nullopt;
  }

 private:
  struct Peer {
    int process = 0;
    Link* link = nullptr;
    Duration silent_for{};
  };

  std::optional<Message> receive(Peer& peer) try {
    while (std::optional<Message> message = peer.link->receive()) {
      peer.silent_for = {};
      if (!std::holds_alternative<Heartbeat>(*message)) return message;
    }
    if (peer.silent_for < silence_limit_) return std::nullopt;
    throw LinkClosed(fmt::format("has not answered for {:.0f} s", to_seconds(silence_limit_)));
  } catch (const LinkClosed& closed) {
    remove(peer.process);
    return Failure{closed.what(), true};
  }

  Duration silence_limit_;
  std::vector<Peer> peers_;
  std::size_t turn_ = 0;
  WallClock::time_point last_call_ = WallClock::now();
  WallClock::time_point last_heartbeat_ = last_call_;
  WallClock::time_point last_activity_ = last_call_;
};

}  // namespace rpc::bench
