// Decides which long messages an endpoint receives now, and which wait at their senders.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/list.h"
#include "lib/base/quota.h"
#include "lib/time/alarm.h"
#include "librpc/stats.h"
#include "librpc/transport.h"
#include "librpc/types.h"

namespace rpc::detail {

class ReceiveBudget {
 public:
  /// A message's need for memory. It must `leave` before it is destroyed.
  class Claim : public ListNode<ReceiveBudget> {
   public:
    Claim(std::size_t bytes, bool is_response) : bytes_(bytes), is_response_(is_response) {}
    virtual ~Claim() = default;

    bool is_admitted() const { return ListNode<ReceiveBudget>::is_linked(); }
    bool is_waiting() const { return place_.second != 0; }
    bool is_response() const { return is_response_; }

   private:
    friend class ReceiveBudget;

    /// Takes the memory. False if there is none for now.
    virtual bool take_memory() = 0;
    virtual void on_admitted() = 0;
    virtual void on_evicted() = 0;
    /// When it counts as stalled, unless more of it arrives.
    virtual Time stalls_at() const = 0;
    virtual const Route& sender() const = 0;

    std::size_t bytes_;
    bool is_response_;
    /// When it was last found stalled.
    Time suspected_at_;
    /// Its turn, and a serial number that breaks ties.
    std::pair<std::uint64_t, std::uint64_t> place_;
  };

  ReceiveBudget(std::size_t limit_bytes, std::uint32_t window_bytes, Counters& counters,
                Alarm& alarm)
      : bytes_(limit_bytes), window_bytes_(window_bytes), counters_(counters), alarm_(alarm) {}

  /// Admits a claim at once, or else queues it.
  void enter(Claim& claim);
  void leave(Claim& claim);

  /// Admits what has come to fit, and evicts what has stalled in its way.
  void service(Time now);
  Time next_check() const { return next_check_; }

  std::size_t used_bytes() const { return bytes_.used(); }

  /// The sessions that have an admitted message share the receive window equally.
  void add_sender() { ++senders_; }
  void remove_sender() { --senders_; }
  std::uint32_t share_bytes() const { return window_bytes_ / senders_; }

 private:
  /// Self-clocked fair queueing: a claim's turn is the number of bytes that its sender will have
  /// been given once it is admitted.
  struct Lane {
    struct Sender {
      std::uint64_t last_turn = 0;
      std::size_t waiting = 0;
    };

    absl::btree_map<std::pair<std::uint64_t, std::uint64_t>, Claim*> claims;
    absl::flat_hash_map<decltype(Route::bytes), Sender> senders;
    std::uint64_t turn = 0;
  };

  Lane& lane_of(const Claim& claim) { return claim.is_response_ ? responses_ : requests_; }
  Claim* first_waiting() const;
  void enqueue(Claim& claim);
  void dequeue(Claim& claim);
  bool try_admit(Claim& claim);
  bool evict_stalled(Time now);

  Quota bytes_;
  std::uint32_t window_bytes_;
  Counters& counters_;
  Alarm& alarm_;
  List<Claim, ReceiveBudget> admitted_;
  std::uint32_t senders_ = 0;
  Lane responses_;
  Lane requests_;
  std::uint64_t serial_ = 0;
  Time next_check_ = kNever;
  Time next_stall_at_ = kNever;
};

}  // namespace rpc::detail
