// Two transports, joined by a path that loses, repeats and reorders datagrams in simulated time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "lib/base/bytes.h"
#include "librpc/transport.h"
#include "tests/support/pattern.h"

namespace rpc::test {

/// Each is a probability.
struct PipeFaults {
  double loss = 0;
  double duplication = 0;
  double reordering = 0;
  double partial_send = 0;
};

/// The time and the randomness that the two ends share.
class Path final : public VirtualClock {
 public:
  explicit Path(std::uint64_t seed) : seed_(seed), random_(seed) {}

  // The standard distributions differ between libraries, and a seed must replay on each.
  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool happens(double probability) { return static_cast<double>(below(1000)) < probability * 1000; }

  Time now() const override { return now_; }
  void wait_until(Time deadline) override { now_ = std::max(now_, deadline); }
  void request_poll() override {}
  std::uint64_t seed() const override { return seed_; }

  PipeFaults faults;

 private:
  std::uint64_t seed_;
  std::mt19937_64 random_;
  Time now_{std::chrono::seconds(1)};
};

class PipeEnd final : public Transport {
 public:
  static constexpr std::uint16_t kDatagramBytes = 600;

  explicit PipeEnd(Path& path) : path_(path) {}

  void join(PipeEnd& other) {
    peer_ = &other;
    other.peer_ = this;
  }

  Time next_arrival() const { return incoming_.empty() ? Time::max() : incoming_.begin()->first; }

  const TransportInfo& info() const override { return info_; }

  std::size_t send(std::span<const TxPacket> packets, Time /*now*/) override {
    if (path_.happens(path_.faults.partial_send))
      packets = packets.first(path_.below(packets.size()));
    for (const TxPacket& packet : packets) {
      Buffer datagram(packet.size());
      detail::copy_bytes(packet.body, detail::copy_bytes(packet.head, datagram.data()));
      if (path_.happens(path_.faults.duplication)) carry(datagram);
      carry(std::move(datagram));
    }
    return packets.size();
  }

  Burst receive(Time now) override {
    lent_.clear();
    burst_.clear();
    while (next_arrival() <= now) {
      lent_.push_back(std::move(incoming_.extract(incoming_.begin()).mapped()));
      burst_.push_back({.data = lent_.back()});
    }
    return {.packets = burst_};
  }

  Route route_of(const RxPacket& /*packet*/) override { return {}; }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view, Time) override { return Route(); }
  std::string describe(const Route& /*route*/) const override { return "peer"; }
  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }

 private:
  void carry(Buffer datagram) {
    if (path_.happens(path_.faults.loss)) return;
    // The longer delays outlast a probe timeout, so that packets arrive after being called lost.
    const std::size_t extra_us = path_.happens(path_.faults.reordering) ? 1U << path_.below(10) : 0;
    peer_->incoming_.emplace(path_.now() + std::chrono::microseconds(5 + extra_us),
                             std::move(datagram));
  }

  Path& path_;
  PipeEnd* peer_ = nullptr;
  TransportInfo info_{.name = "pipe", .address = "pipe:1", .max_datagram_bytes = kDatagramBytes};
  std::multimap<Time, Buffer> incoming_;
  std::vector<Buffer> lent_;
  std::vector<RxPacket> burst_;
};

}  // namespace rpc::test
