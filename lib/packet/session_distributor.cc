#include "lib/packet/session_distributor.h"

#include <algorithm>
#include <utility>

namespace rpc::detail {

SessionDistributor::SessionDistributor(const std::vector<Member>& members) {
  for (const Member& member : members) members_.push_back({.member = member});
}

std::size_t SessionDistributor::choose(std::uint64_t cookie, bool first_has_room, Time now) {
  if (const auto known = choices_.find(cookie); known != choices_.end()) return known->second;
  if (cookies_.size() == kMaxRemembered) {
    choices_.erase(cookies_.front());
    cookies_.pop_front();
  }
  const std::size_t index = take_turn(first_has_room, now);
  members_[index].expected.push_back(now);
  cookies_.push_back(cookie);
  choices_.emplace(cookie, index);
  return index;
}

std::size_t SessionDistributor::take_turn(bool first_has_room, Time now) {
  std::uint64_t total = 0;
  std::uint64_t candidates = 0;
  for (MemberState& state : members_) {
    state.update(now);
    if (&state == &members_.front() && !first_has_room) state.is_candidate = false;
    if (!state.is_candidate) continue;
    total += state.load();
    ++candidates;
  }
  if (candidates == 0) return 0;
  // The loop ends, since some candidate is at or below the mean. The margin keeps the order
  // round-robin on a busy server.
  while (true) {
    const std::size_t index = std::exchange(turn_, (turn_ + 1) % members_.size());
    const MemberState& state = members_[index];
    if (state.is_candidate && state.load() * candidates <= total + total / 16) return index;
  }
}

void SessionDistributor::MemberState::update(Time now) {
  // `ended` is read first, so that it never exceeds `opened`.
  ended = member.accept_stats->ended;
  const std::uint64_t opened_before = std::exchange(opened, member.accept_stats->opened);
  const auto arrived = std::min<std::uint64_t>(opened - opened_before, expected.size());
  expected.erase(expected.begin(), expected.begin() + static_cast<std::ptrdiff_t>(arrived));
  while (!expected.empty() &&
         (expected.size() > kMaxRemembered || now - expected.front() > kArrivalTimeout)) {
    expected.pop_front();
  }
  is_candidate = member.accept_stats->is_accepting;
}

}  // namespace rpc::detail
