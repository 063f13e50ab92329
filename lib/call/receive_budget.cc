#include "lib/call/receive_budget.h"

#include <algorithm>
#include <utility>

namespace rpc::detail {

void ReceiveBudget::enter(Claim& claim) {
  if (claim.is_within_memory_share()) {
    if ((claim.bytes_ == 0 || !has_waiting()) && try_admit(claim, budget_)) return;
    if (claim.bytes_ <= reserve_.limit() / 8 && try_admit(claim, reserve_)) return;
  }
  queue_of(claim).push(claim);
  if (next_eligible() == &claim && try_admit(claim, budget_)) return;
  ++counters_.messages_delayed;
  next_check_ = Time();
  alarm_.set_now();
}

void ReceiveBudget::leave(Claim& claim) {
  if (claim.is_queued()) queue_of(claim).remove(claim);
  if (claim.is_admitted()) {
    claim.ListNode<ReceiveBudget>::unlink();
    std::exchange(claim.quota_, nullptr)->release(claim.peer(), claim.bytes_);
  }
  next_check_ = has_waiting() ? Time() : kNever;
  alarm_.set_by(next_check_);
}

void ReceiveBudget::service(Time now) {
  // There is no notification when the application frees a buffer, so a full pool is polled.
  constexpr Duration kPoolRetry = std::chrono::milliseconds(1);
  while (has_waiting()) {
    awaits_memory_ = false;
    Claim* const claim = next_eligible();
    if ((claim != nullptr && try_admit(*claim, budget_)) || evict_stalled(now)) continue;
    next_check_ = std::min(next_stall_at_, awaits_memory_ ? now + kPoolRetry : kNever);
    return;
  }
  next_check_ = kNever;
}

// Skips a peer that has used up its share. A peer that holds nothing is not skipped even if its
// message does not fit yet, or smaller messages could starve it.
ReceiveBudget::Claim* ReceiveBudget::next_eligible() {
  const auto is_eligible = [this](Claim& claim) {
    if (budget_.held_by(claim.peer()) != 0 && !budget_.has_room(claim.peer(), claim.bytes_)) {
      return false;
    }
    if (claim.is_within_memory_share()) return true;
    awaits_memory_ = true;
    return false;
  };
  Claim* const response = responses_.find(is_eligible);
  return response != nullptr ? response : requests_.find(is_eligible);
}

bool ReceiveBudget::try_admit(Claim& claim, FairQuota& quota) {
  if (claim.bytes_ != 0 && !quota.has_room(claim.peer(), claim.bytes_)) return false;
  if (!claim.take_memory()) {
    awaits_memory_ = true;
    return false;
  }
  if (claim.is_queued()) queue_of(claim).serve(claim);
  admitted_.push_back(claim);
  quota.acquire(claim.peer(), claim.bytes_);
  claim.quota_ = &quota;
  claim.on_admitted();
  next_stall_at_ = std::min(next_stall_at_, claim.stalls_at());
  return true;
}

bool ReceiveBudget::evict_stalled(Time now) {
  if (now < next_stall_at_) return false;
  const std::size_t used_before = used_bytes();
  next_stall_at_ = kNever;
  admitted_.for_each([&](Claim& claim) {
    if (claim.bytes_ == 0) return;
    // This endpoint may itself have been paused, so allow time for its grants to take effect.
    constexpr Duration kGracePeriod = std::chrono::milliseconds(10);
    Time evict_at = claim.stalls_at();
    if (evict_at <= now) {
      if (claim.suspected_at_ < evict_at) claim.suspected_at_ = now;
      evict_at = claim.suspected_at_ + kGracePeriod;
    }
    if (evict_at > now) {
      next_stall_at_ = std::min(next_stall_at_, evict_at);
      return;
    }
    leave(claim);
    claim.on_evicted();
    ++counters_.messages_evicted;
  });
  return used_bytes() != used_before;
}

}  // namespace rpc::detail
