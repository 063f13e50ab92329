#include "lib/packet/spreader.h"

#include <algorithm>
#include <utility>

namespace rpc::detail {

Spreader::Spreader(const std::vector<Member>& members) {
  for (const Member& member : members) seats_.push_back({.member = member});
}

std::size_t Spreader::choose(std::uint64_t cookie, bool first_has_room, Time now) {
  if (const auto known = choices_.find(cookie); known != choices_.end()) return known->second;
  if (cookies_.size() == kMaxRemembered) {
    choices_.erase(cookies_.front());
    cookies_.pop_front();
  }
  const std::size_t index = take_turn(first_has_room, now);
  seats_[index].expected.push_back(now);
  cookies_.push_back(cookie);
  choices_.emplace(cookie, index);
  return index;
}

std::size_t Spreader::take_turn(bool first_has_room, Time now) {
  std::uint64_t total = 0;
  std::uint64_t candidates = 0;
  for (Seat& seat : seats_) {
    seat.update(now);
    if (&seat == &seats_.front() && !first_has_room) seat.is_candidate = false;
    if (!seat.is_candidate) continue;
    total += seat.load();
    ++candidates;
  }
  if (candidates == 0) return 0;
  // Some candidate is at or below the mean. The margin keeps the turns regular on a busy server.
  while (true) {
    const std::size_t index = std::exchange(turn_, (turn_ + 1) % seats_.size());
    const Seat& seat = seats_[index];
    if (seat.is_candidate && seat.load() * candidates <= total + total / 16) return index;
  }
}

void Spreader::Seat::update(Time now) {
  // In this order, no link is seen to end before it is seen to open.
  ended = member.intake->ended;
  const std::uint64_t opened_before = std::exchange(opened, member.intake->opened);
  const auto arrived = std::min<std::uint64_t>(opened - opened_before, expected.size());
  expected.erase(expected.begin(), expected.begin() + static_cast<std::ptrdiff_t>(arrived));
  while (!expected.empty() &&
         (expected.size() > kMaxRemembered || now - expected.front() > kTimeToArrive)) {
    expected.pop_front();
  }
  is_candidate = member.intake->is_accepting;
}

}  // namespace rpc::detail
