#include "lib/packet/received_packets.h"

#include <algorithm>

#include "lib/base/assert.h"
#include "lib/base/bytes.h"

namespace rpc::detail {
namespace {

/// Returns the first gap that ends after `number`.
auto gap_reaching(auto& gaps, wire::PacketNumber number) {
  return std::ranges::upper_bound(gaps, number, wire::precedes, &wire::NumberRange::end);
}

}  // namespace

[[gnu::noinline]] bool ReceivedPackets::is_new_out_of_order(wire::PacketNumber number) const {
  if (number - end_ <= kMaxJump) return true;
  if (end_ - number > kMaxJump + 1) return false;
  const auto gap = gap_reaching(gaps_, number);
  return gap != gaps_.end() && !wire::precedes(number, gap->first);
}

[[gnu::noinline]] void ReceivedPackets::record_among_gaps(wire::PacketNumber number,
                                                          wire::PacketNumber oldest,
                                                          Time arrived_at) {
  RPC_ASSERT(is_new(number));
  if (number != end_) make_urgent();
  if (wire::precedes(number, end_)) {
    auto gap = gap_reaching(gaps_, number);
    const wire::NumberRange later{number + 1, std::exchange(gap->end, number)};
    gap = gap->first == gap->end ? gaps_.erase(gap) : gap + 1;
    if (later.first != later.end) gaps_.insert(gap, later);
  } else {
    if (number != end_) gaps_.push_back({end_, number});
    end_ = number + 1;
    largest_arrived_at_ = arrived_at;
  }
  gaps_.erase(gaps_.begin(), gap_reaching(gaps_, oldest));
  has_gaps_ = !gaps_.empty();
  if (has_gaps_ && wire::precedes(gaps_.front().first, oldest)) gaps_.front().first = oldest;
}

std::size_t ReceivedPackets::list_ranges(std::span<std::byte> payload) const {
  const std::size_t count = std::min(gaps_.size(), payload.size() / sizeof(wire::NumberRange));
  std::byte* next = payload.data();
  for (std::size_t index = 0; index < count; ++index) {
    const wire::PacketNumber end = index + 1 < gaps_.size() ? gaps_[index + 1].first : end_;
    next = store(next, wire::NumberRange{gaps_[index].end, end});
  }
  return next - payload.data();
}

}  // namespace rpc::detail
