#include "transports/dpdk/virtual_switch.h"

#include <rte_pause.h>

#include <algorithm>
#include <limits>

namespace rpc::dpdk {

VirtualSwitch::VirtualSwitch(std::uint32_t reserve) : reserve_(reserve) {
  links_[slot_of(kLoopback)] = {.id = kLoopback,
                                .max_datagram_bytes = std::numeric_limits<std::uint16_t>::max()};
}

void VirtualSwitch::add(LocalEndpoint& endpoint) {
  rw_lock_.with_write_lock([&] {
    // Wakes any endpoint that sleeps on the shared queue's interrupt, which needs a single reader.
    for (const LocalEndpoint* other : endpoints_) other->backlog.ring_doorbell();
    endpoints_.push_back(&endpoint);
    update_unowned_queues();
  });
}

void VirtualSwitch::remove(LocalEndpoint& endpoint) {
  rw_lock_.with_write_lock([&] {
    std::erase(endpoints_, &endpoint);
    update_unowned_queues();
  });
}

LinkId VirtualSwitch::add_link(Link link) {
  rw_lock_.with_write_lock([&] {
    if (link.id != kOnlyLink) {
      const auto slot = std::ranges::find(links_, LinkId{0}, &Link::id) - links_.begin();
      generation_ = std::max<std::uint16_t>(generation_ + 1, 2);
      link.id = LinkId{generation_} << 16 | static_cast<LinkId>(slot);
    }
    links_[slot_of(link.id)] = link;
    ++link_count_;
    update_unowned_queues();
  });
  return link.id;
}

void VirtualSwitch::remove_link(LinkId id) {
  rw_lock_.with_write_lock([&] {
    drain(links_[slot_of(id)]);
    links_[slot_of(id)] = {};
    --link_count_;
    ++removed_links_;
    for (const LocalEndpoint* endpoint : endpoints_) endpoint->backlog.ring_doorbell();
    update_unowned_queues();
  });
}

// A peer's last frames are often still in the ring when its socket closes.
void VirtualSwitch::drain(const Link& link) const {
  // The size of memif's largest ring. The bound matters if the peer is still writing.
  constexpr std::size_t kMaxFrames = 16384;
  for (std::size_t frames = 0; frames < kMaxFrames; frames += kBurst) {
    MbufArray space;
    Received found;
    read({link.id, link.port, kSharedQueue}, space, found);
    dispatch(Mbufs(space).first(found.count), nullptr);
    if (found.drained) return;
  }
}

void VirtualSwitch::update_unowned_queues() {
  unowned_queues_.clear();
  for (const Link& link : std::span(links_).first(kMaxLinks)) {
    for (std::uint16_t index = 0; link.id != 0 && index < link.queues; ++index) {
      if (index == kSharedQueue ||
          std::ranges::count(endpoints_, index, &LocalEndpoint::queue) == 0) {
        unowned_queues_.push_back({link.id, link.port, index, link.rings});
      }
    }
  }
}

LocalEndpoint* VirtualSwitch::find(const Address& address) const {
  const auto found = std::ranges::find(endpoints_, address, &LocalEndpoint::address);
  return found != endpoints_.end() ? *found : nullptr;
}

bool VirtualSwitch::has_ip(Ip ip) const {
  return std::ranges::any_of(endpoints_,
                             [ip](const LocalEndpoint* at) { return at->address.ip == ip; });
}

// Each call starts where the last one ran out of room, so that no queue starves the rest.
void VirtualSwitch::read_round_robin(MbufArray& space, Received& received) {
  for (std::size_t left = unowned_queues_.size(); left > 0; --left) {
    if (received.count + kBurst > space.size()) {
      received.drained = false;
      return;
    }
    if (++next_queue_ >= unowned_queues_.size()) next_queue_ = 0;
    read(unowned_queues_[next_queue_], space, received);
  }
}

// The reader's own mbufs go through its backlog too, which keeps them in order with those that
// another endpoint put there.
void VirtualSwitch::distribute(LocalEndpoint& reader, Received& received) {
  if (rte_spinlock_trylock(&receive_lock_.lock) == 0) {
    received.drained = false;
    return;
  }
  MbufArray space;
  Received found;
  read_round_robin(space, found);
  dispatch(Mbufs(space).first(found.count), &reader);
  rte_spinlock_unlock(&receive_lock_.lock);
  received.drained = received.drained && found.drained;
}

void VirtualSwitch::dispatch(Mbufs frames, LocalEndpoint* fallback) const {
  const auto owner_of = [&](const rte_mbuf* frame) {
    const FrameHeader* header = as_datagram(bytes_of(*frame));
    LocalEndpoint* owner = header != nullptr ? find(header->destination()) : nullptr;
    return owner != nullptr ? owner : fallback;
  };
  LocalEndpoint* next = frames.empty() ? nullptr : owner_of(frames.front());
  while (!frames.empty()) {
    LocalEndpoint* const owner = next;
    std::size_t run = 1;
    while (run < frames.size() && (next = owner_of(frames[run])) == owner) ++run;
    if (owner != nullptr) {
      forward(*owner, frames.first(run));
    } else {
      free_mbufs(frames.first(run));
    }
    frames = frames.subspan(run);
  }
}

// An endpoint that has stopped polling must not exhaust the mempool that the others need.
void VirtualSwitch::forward(LocalEndpoint& to, Mbufs frames) const {
  if (to.backlog.size() > 2 * kBurst && rte_mempool_avail_count(frames.front()->pool) < reserve_) {
    to.backlog.drop(frames);
  } else {
    to.backlog.enqueue(frames);
  }
}

std::size_t VirtualSwitch::loop_back(Mbufs frames) const {
  for (rte_mbuf* frame : frames) link_of(*frame) = kLoopback;
  dispatch(frames, nullptr);
  return frames.size();
}

// Spins for about one burst and then gives up, since the lock's holder may have been descheduled.
bool VirtualSwitch::try_lock_tx(const Link& link) {
  constexpr int kTries = 64;
  rte_spinlock_t* lock = &send_locks_[slot_of(link.id)].lock;
  for (int tries = 0; tries < kTries; ++tries) {
    if (rte_spinlock_is_locked(lock) == 0 && rte_spinlock_trylock(lock) != 0) return true;
    rte_pause();
  }
  return false;
}

void VirtualSwitch::reclaim_sent(const LocalEndpoint& endpoint, const Link& link) {
  if (!try_lock_tx(link)) return;
  rte_eth_tx_done_cleanup(link.port, endpoint.queue, 0);
  rte_spinlock_unlock(&send_locks_[slot_of(link.id)].lock);
}

}  // namespace rpc::dpdk
