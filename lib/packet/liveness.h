// When to probe a peer, and when to give up on it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/base/branch.h"
#include "lib/packet/link_config.h"
#include "librpc/types.h"

namespace rpc::detail {

/// A link is "busy" while its owner waits for the peer, and then has the shorter timeout. Only an
/// acknowledgement counts as hearing from the peer, since it proves both directions.
class Liveness {
 public:
  void heard(Time now) {
    heard_at_ = now;
    if (usually(!has_probed())) return;
    busy_asked_at_ = kNever;
    probes_ = 0;
  }

  /// Like `heard`, but ignores a time before the last probe.
  void heard_since_probe(Time time) {
    if (time > probed_at_) heard(time);
  }

  /// Called just before a probe. A busy link's timeout runs from its first unanswered probe, since
  /// the last acknowledgement may be from long before it became busy.
  void awaiting(Time now, bool is_busy) {
    if (!is_busy) {
      busy_asked_at_ = kNever;
    } else if (busy_asked_at_ == kNever) {
      busy_asked_at_ = now;
      probes_ = 0;
    }
  }

  /// Records a probe. `jitter` is a random number, which desynchronizes links that lost packets at
  /// the same time.
  void probed(Time now, std::uint8_t jitter, bool is_busy, const LinkConfig& config) {
    if (dead_at(is_busy, config) == kNever) final_probe_at_ = now;
    probed_at_ = now;
    probes_ = std::min<std::uint8_t>(probes_ + 1, kMaxDoublings);
    jitter_ = jitter;
  }

  Time heard_at() const { return heard_at_; }
  bool has_probed() const { return probes_ != 0; }
  /// Whether more probes have gone unanswered than loss usually explains.
  bool is_unresponsive() const { return probes_ >= 4; }
  /// The time of a busy link's first unanswered probe, or `kNever`.
  Time asked_at() const { return busy_asked_at_; }

  /// When the probe timeout expires, with exponential back-off. `sent_at` is that of the oldest
  /// unanswered packet, since a steady trickle of new ones would postpone the probe for ever.
  Time probe_at(Time sent_at, Duration timeout, bool is_busy, const LinkConfig& config) const {
    const Duration longest = is_busy ? config.busy_probe_interval : config.idle_timeout / 16;
    Duration wait = std::min(timeout, longest);
    if (probes_ != 0) [[unlikely]] {
      wait = wait > longest / (1 << probes_) ? longest : wait * (1 << probes_);
      // A link that was busy has counted many probes without backing off. If it then waited that
      // long, a peer that has yet to confirm the handshake would forget it first.
      wait =
          std::min(wait, std::max({timeout, config.busy_probe_interval, probed_at_ - heard_at_}));
      wait -= wait / 1024 * jitter_;
    }
    return std::max({heard_at_, sent_at, probed_at_}) + wait;
  }

  /// When to recheck a probe that is still waiting to be sent.
  Time unsent_probe_check_at(const LinkConfig& config) const {
    return std::max(heard_at_, probed_at_) + config.busy_probe_interval;
  }

  /// When to probe with nothing in flight.
  Time keepalive_at(bool is_busy, const LinkConfig& config) const {
    // Linux's conntrack forgets a UDP flow after 120 s, and many NATs after 60 s.
    constexpr Duration kMaxKeepaliveInterval = std::chrono::seconds(50);
    return heard_at_ + (is_busy ? config.busy_probe_interval
                                : std::min(config.idle_timeout / 2, kMaxKeepaliveInterval));
  }

  /// When to declare the peer dead. A probe must have been sent in the second half of the timeout,
  /// with time for an answer. Otherwise a pause of this endpoint would time out its peers.
  Time dead_at(bool is_busy, const LinkConfig& config) const {
    const Time since = is_busy ? busy_asked_at_ : heard_at_;
    const Duration silence = is_busy ? config.peer_timeout : config.idle_timeout;
    if (since == kNever || final_probe_at_ < since + silence / 2) return kNever;
    return std::max(since + silence, final_probe_at_ + config.busy_probe_interval);
  }

 private:
  static constexpr std::uint8_t kMaxDoublings = 24;

  Time heard_at_;
  Time probed_at_;
  Time busy_asked_at_ = kNever;
  /// When the first probe in the second half of the timeout was sent.
  Time final_probe_at_;
  std::uint8_t probes_ = 0;
  std::uint8_t jitter_ = 0;
};

}  // namespace rpc::detail
