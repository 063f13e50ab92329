// Finds out how large a datagram the path to a peer carries.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// As in RFC 8899, it trusts only padded probes that the peer echoes. Losses start a search, and
/// drive its rounds, so a healthy path needs no timer and a lossy one costs a probe now and then.
class PathMtu {
 public:
  /// Which probes to send: the size in use, or also each smaller step.
  enum class Probes : std::uint8_t { kNone, kCurrent, kAll };

  std::uint16_t limit_bytes() const { return limit_bytes_; }

  /// For a link whose datagrams have up to `datagram_bytes`. It may lower the limit.
  Probes on_loss(std::uint16_t datagram_bytes, Duration round_trip, Time now) {
    if ((rounds_ == 0 && ++losses_ < kLossesToSearch) || now < next_round_at_) return Probes::kNone;
    next_round_at_ = now + round_trip;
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

  /// Whether it is time to try the larger sizes again.
  bool tries_to_raise(Time now) {
    if (now < raise_at_) return false;
    raise_wait_ = std::min<Duration>(2 * raise_wait_, std::chrono::minutes(1));
    raise_at_ = now + raise_wait_;
    return true;
  }

 private:
  static constexpr std::uint32_t kLossesToSearch = 4;
  /// Fewer could be bad luck with loss.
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
