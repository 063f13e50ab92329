#include "lib/call/receive_budget.h"

#include <algorithm>

namespace rpc::detail {

void ReceiveBudget::enter(Claim& claim) {
  if ((claim.bytes_ == 0 || first_waiting() == nullptr) && try_admit(claim)) return;
  enqueue(claim);
  if (first_waiting() == &claim && try_admit(claim)) return;
  ++counters_.messages_delayed;
  next_check_ = Time();
  alarm_.set_now();
}

void ReceiveBudget::leave(Claim& claim) {
  if (claim.is_waiting()) dequeue(claim);
  if (claim.is_admitted()) {
    claim.ListNode<ReceiveBudget>::unlink();
    bytes_.release(claim.bytes_);
  }
  next_check_ = first_waiting() != nullptr ? Time() : kNever;
  alarm_.set_by(next_check_);
}

void ReceiveBudget::service(Time now) {
  // Nothing says when the application frees a buffer, so a full pool has to be asked again.
  constexpr Duration kPoolRetry = std::chrono::milliseconds(1);
  while (Claim* claim = first_waiting()) {
    if (try_admit(*claim) || evict_stalled(now)) continue;
    const bool fits = bytes_.has_room(claim->bytes_);
    next_check_ = std::min(next_stall_at_, fits ? now + kPoolRetry : kNever);
    return;
  }
  next_check_ = kNever;
}

ReceiveBudget::Claim* ReceiveBudget::first_waiting() const {
  const Lane& lane = responses_.claims.empty() ? requests_ : responses_;
  return lane.claims.empty() ? nullptr : lane.claims.begin()->second;
}

void ReceiveBudget::enqueue(Claim& claim) {
  Lane& lane = lane_of(claim);
  Lane::Sender& sender = lane.senders[claim.sender().bytes];
  sender.last_turn = std::max(sender.last_turn, lane.turn) + claim.bytes_;
  ++sender.waiting;
  claim.place_ = {sender.last_turn, ++serial_};
  lane.claims.emplace(claim.place_, &claim);
}

void ReceiveBudget::dequeue(Claim& claim) {
  Lane& lane = lane_of(claim);
  lane.claims.erase(std::exchange(claim.place_, {}));
  const auto sender = lane.senders.find(claim.sender().bytes);
  if (--sender->second.waiting == 0) lane.senders.erase(sender);
}

bool ReceiveBudget::try_admit(Claim& claim) {
  if (!bytes_.has_room(claim.bytes_)) return false;
  if (!claim.take_memory()) return false;
  if (claim.is_waiting()) {
    lane_of(claim).turn = claim.place_.first;
    dequeue(claim);
  }
  admitted_.push_back(claim);
  bytes_.acquire(claim.bytes_);
  claim.on_admitted();
  next_stall_at_ = std::min(next_stall_at_, claim.stalls_at());
  return true;
}

bool ReceiveBudget::evict_stalled(Time now) {
  if (now < next_stall_at_) return false;
  const std::size_t used_before = bytes_.used();
  next_stall_at_ = kNever;
  admitted_.for_each([&](Claim& claim) {
    if (claim.bytes_ == 0) return;
    // The pause may have been this endpoint's own, so its grants are given time to take effect.
    constexpr Duration kSecondChance = std::chrono::milliseconds(10);
    Time evict_at = claim.stalls_at();
    if (evict_at <= now) {
      if (claim.suspected_at_ < evict_at) claim.suspected_at_ = now;
      evict_at = claim.suspected_at_ + kSecondChance;
    }
    if (evict_at > now) {
      next_stall_at_ = std::min(next_stall_at_, evict_at);
      return;
    }
    leave(claim);
    claim.on_evicted();
    ++counters_.messages_evicted;
  });
  return bytes_.used() != used_before;
}

}  // namespace rpc::detail
