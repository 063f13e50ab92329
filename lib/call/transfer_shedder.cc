#include "lib/call/transfer_shedder.h"

#include <algorithm>
#include <chrono>

namespace rpc::detail {

TransferShedder::Transfer TransferShedder::start(PeerId peer, std::size_t size, Time now) {
  messages_.add(peer, 1);
  bytes_.add(peer, size);
  return {size, now, moved_bytes_};
}

void TransferShedder::end(PeerId peer, const Transfer& transfer) {
  messages_.subtract(peer, 1);
  bytes_.subtract(peer, transfer.size);
}

double TransferShedder::rate_during(const Transfer& transfer, Time now) const {
  const Duration time = std::max(now - transfer.started_at, Duration(1));
  return static_cast<double>(moved_bytes_ - transfer.moved_before) /
         static_cast<double>(time.count());
}

void TransferShedder::on_missed_deadline(const Transfer& transfer, Capacity& capacity, Time now) {
  // Too few bytes moved to estimate a rate: the link was not busy, or the delay had another cause.
  if (moved_bytes_ - transfer.moved_before <= transfer.size) return;
  const Duration time = now - transfer.started_at;
  capacity = {rate_during(transfer, now),
              now + std::max<Duration>(std::chrono::seconds(30), 16 * time)};
  last_valid_until_ = std::max(last_valid_until_, capacity.valid_until);
  shedder_.on_overload(time, now);
}

// The link may have become faster. One message's rate is noisy, so only half of it is trusted.
void TransferShedder::on_complete(const Transfer& transfer, Capacity& capacity, Time now) const {
  if (now >= capacity.valid_until || now == transfer.started_at) return;
  capacity.bytes_per_ns = std::max(capacity.bytes_per_ns, rate_during(transfer, now) / 2);
}

bool TransferShedder::sheds(PeerId peer, const Capacity& capacity, std::size_t size,
                            Duration timeout, Time now) {
  if (now >= capacity.valid_until || messages_.peers() == 0) return false;
  // Peers get equal shares, and a peer's shorter messages go first.
  const std::size_t own_messages = messages_.of(peer);
  const std::size_t peers = messages_.peers() + (own_messages == 0 ? 1 : 0);
  const std::size_t share = std::min(bytes_.of(peer), own_messages * size) + size;
  const auto time_for = [&](std::size_t bytes) {
    const double ns = static_cast<double>(bytes) / capacity.bytes_per_ns;
    return Duration(static_cast<std::int64_t>(std::min(ns, static_cast<double>(timeout.count()))));
  };
  const Duration work = time_for(size);
  if (time_for(peers * share) - work < shedder_.longest_wait(timeout - work, now)) return false;
  shedder_.on_overload(timeout, now);
  return true;
}

}  // namespace rpc::detail
