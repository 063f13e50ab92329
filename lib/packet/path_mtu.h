// Path MTU discovery for one peer.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// As in RFC 8899, a size is trusted only once the peer has confirmed it. Losses start a search and
/// drive its rounds, so no timer is needed, and a lossy path costs only an occasional probe.
class PathMtu {
 public:
  /// Which probes to send: none, the size in use, or that and every smaller step.
  enum class Probes : std::uint8_t { kNone, kCurrent, kAll };

  std::uint16_t limit_bytes() const { return limit_bytes_; }

  /// Records a loss on a link that sends up to `datagram_bytes`, and may lower the limit.
  Probes on_loss(std::uint16_t datagram_bytes, Duration round_trip, Time now) {
    if ((rounds_ == 0 && ++losses_ < kLossesToSearch) || now < next_round_at_) return Probes::kNone;
    // The rounds draw apart, so that their probes leave a policer the tokens for a full datagram.
    next_round_at_ =
        now + std::max<Duration>(round_trip, std::chrono::milliseconds(1 << std::min(rounds_, 5U)));
    if (rounds_ == 0) {
      suspect_bytes_ = std::min(datagram_bytes, limit_bytes_);
      echoed_bytes_ = 0;
    }
    if (rounds_ < kConclusiveRounds || echoed_bytes_ == 0) {
      return ++rounds_ == 1 ? Probes::kCurrent : Probes::kAll;
    }
    limit_bytes_ = echoed_bytes_;
    rounds_ = losses_ = 0;
    raise_wait_ = std::chrono::seconds(1);
    raise_at_ = now + raise_wait_;
    return Probes::kNone;
  }

  void on_echo(std::uint16_t bytes, Time now) {
    limit_bytes_ = std::max(limit_bytes_, bytes);
    echoed_bytes_ = std::max(echoed_bytes_, bytes);
    if (rounds_ == 0 || bytes < suspect_bytes_) return;
    rounds_ = losses_ = 0;
    next_round_at_ = now + std::chrono::milliseconds(100);
  }

  /// A full queue also drops large probes more often than small ones. So the count of rounds starts
  /// again whenever a data packet of the suspect size has arrived whole.
  void on_acked(std::uint16_t bytes) {
    if (bytes >= suspect_bytes_ && bytes <= limit_bytes_) rounds_ = std::min(rounds_, 1U);
  }

  /// Returns whether it is time to probe the larger sizes again, and if so backs off the next try.
  bool should_probe_larger(Time now) {
    if (now < raise_at_) return false;
    raise_wait_ = std::min<Duration>(2 * raise_wait_, std::chrono::minutes(1));
    raise_at_ = now + raise_wait_;
    return true;
  }

 private:
  static constexpr std::uint32_t kLossesToSearch = 4;
  /// Fewer unanswered rounds could be random loss.
  static constexpr std::uint32_t kConclusiveRounds = 8;

  std::uint16_t limit_bytes_ = wire::kMaxDatagramBytes;
  std::uint16_t suspect_bytes_ = 0;
  std::uint16_t echoed_bytes_ = 0;
  std::uint32_t losses_ = 0;
  std::uint32_t rounds_ = 0;
  Time next_round_at_;
  Time raise_at_;
  Duration raise_wait_{};
};

}  // namespace rpc::detail
