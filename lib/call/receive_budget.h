// Decides which long messages an endpoint receives now, and which wait at their senders.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lib/base/fair_queue.h"
#include "lib/base/fair_share.h"
#include "lib/base/list.h"
#include "lib/time/alarm.h"
#include "librpc/stats.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Waiting messages are queued fairly by peer, responses first. So that a small message need not
/// wait for large ones, it can use a reserve of an extra sixteenth of the budget.
class ReceiveBudget {
 public:
  /// A message's request for memory. It must be passed to `leave` before it is destroyed.
  class Claim : public ListNode<ReceiveBudget>, public FairQueueNode {
   public:
    Claim(PeerId peer, std::size_t bytes, bool is_response)
        : FairQueueNode(peer), bytes_(bytes), is_response_(is_response) {}
    virtual ~Claim() = default;

    bool is_admitted() const { return quota_ != nullptr; }
    bool is_response() const { return is_response_; }
    std::uint64_t cost() const { return bytes_; }

   private:
    friend class ReceiveBudget;

    /// Whether the peer would stay within its share of memory with this message.
    virtual bool is_within_memory_share() = 0;
    /// Allocates the memory. Returns false if none is available yet.
    virtual bool take_memory() = 0;
    virtual void on_admitted() = 0;
    virtual void on_evicted() = 0;
    /// When the message will count as stalled, unless more of it arrives.
    virtual Time stalls_at() const = 0;

    std::size_t bytes_;
    bool is_response_;
    FairQuota* quota_ = nullptr;
    /// When the message was last found stalled, which starts its grace period.
    Time suspected_at_;
  };

  ReceiveBudget(std::size_t limit_bytes, std::uint32_t window_bytes, Counters& counters,
                Alarm& alarm)
      : budget_(limit_bytes),
        reserve_(limit_bytes / 16),
        window_bytes_(window_bytes),
        counters_(counters),
        alarm_(alarm) {}

  /// Admits a claim at once, or else queues it.
  void enter(Claim& claim);
  void leave(Claim& claim);

  /// Admits the waiting claims that fit, and evicts stalled messages to make room for the rest.
  void service(Time now);
  Time next_check() const { return next_check_; }

  bool has_waiting() const { return !responses_.empty() || !requests_.empty(); }
  std::size_t used_bytes() const { return budget_.used() + reserve_.used(); }

  /// The receive window is divided equally among the peers that have an admitted message, and each
  /// peer's part equally among its sessions. It counts whole datagrams, as the congestion window
  /// does.
  void add_session(PeerId peer) { sessions_.add(peer, 1); }
  void remove_session(PeerId peer) { sessions_.subtract(peer, 1); }
  std::uint32_t session_window_fragments(PeerId peer, std::uint32_t datagram_bytes) const {
    // With fewer fragments in flight, a loss would often be detected only by a timeout.
    constexpr std::size_t kLeastForPeer = 4;
    const std::size_t for_peer =
        std::max(window_bytes_ / sessions_.peers() / datagram_bytes, kLeastForPeer);
    return std::max<std::uint32_t>(for_peer / sessions_.of(peer), 1);
  }

 private:
  FairQueue<Claim>& queue_of(const Claim& claim) {
    return claim.is_response_ ? responses_ : requests_;
  }
  Claim* next_eligible();
  bool try_admit(Claim& claim, FairQuota& quota);
  bool evict_stalled(Time now);

  FairQuota budget_;
  FairQuota reserve_;
  std::uint32_t window_bytes_;
  Counters& counters_;
  Alarm& alarm_;
  List<Claim, ReceiveBudget> admitted_;
  PeerCounts sessions_;
  FairQueue<Claim> responses_;
  FairQueue<Claim> requests_;
  /// Whether a claim was just blocked by the pool or by its peer's share, and not by the budget.
  bool awaits_memory_ = false;
  Time next_check_ = kNever;
  Time next_stall_at_ = kNever;
};

}  // namespace rpc::detail
