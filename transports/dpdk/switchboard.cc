#include "transports/dpdk/switchboard.h"

#include <rte_pause.h>

#include <algorithm>
#include <limits>

namespace rpc::dpdk {

Switchboard::Switchboard(std::uint32_t reserve) : reserve_(reserve) {
  links_[slot_of(kLoopback)] = {.id = kLoopback,
                                .max_datagram_bytes = std::numeric_limits<std::uint16_t>::max()};
}

void Switchboard::add(Station& station) {
  gate_.while_closed([&] {
    // One that sleeps on the interrupt of the shared queue no longer has that to itself.
    for (const Station* other : stations_) other->inbox.ring_doorbell();
    stations_.push_back(&station);
    list_open_queues();
  });
}

void Switchboard::remove(Station& station) {
  gate_.while_closed([&] {
    std::erase(stations_, &station);
    list_open_queues();
  });
}

LinkId Switchboard::plug(Link link) {
  gate_.while_closed([&] {
    if (link.id != kOnlyLink) {
      const auto slot = std::ranges::find(links_, LinkId{0}, &Link::id) - links_.begin();
      generation_ = std::max<std::uint16_t>(generation_ + 1, 2);
      link.id = LinkId{generation_} << 16 | static_cast<LinkId>(slot);
    }
    links_[slot_of(link.id)] = link;
    ++link_count_;
    list_open_queues();
  });
  return link.id;
}

void Switchboard::unplug(LinkId id) {
  gate_.while_closed([&] {
    drain(links_[slot_of(id)]);
    links_[slot_of(id)] = {};
    --link_count_;
    ++unplugged_links_;
    for (const Station* station : stations_) station->inbox.ring_doorbell();
    list_open_queues();
  });
}

// A peer's last words are often still in the ring when its socket closes.
void Switchboard::drain(const Link& link) const {
  // The largest ring of memif. A peer that is still writing gets no more.
  constexpr std::size_t kMaxFrames = 16384;
  for (std::size_t frames = 0; frames < kMaxFrames; frames += kBurst) {
    Space space;
    Received found;
    read({link.id, link.port, kSharedQueue}, space, found);
    sort(Frames(space).first(found.count), nullptr);
    if (found.drained) return;
  }
}

void Switchboard::list_open_queues() {
  open_queues_.clear();
  for (const Link& link : std::span(links_).first(kMaxLinks)) {
    for (std::uint16_t index = 0; link.id != 0 && index < link.queues; ++index) {
      if (index == kSharedQueue || std::ranges::count(stations_, index, &Station::queue) == 0) {
        open_queues_.push_back({link.id, link.port, index});
      }
    }
  }
}

Station* Switchboard::find(const Address& address) const {
  const auto found = std::ranges::find(stations_, address, &Station::address);
  return found != stations_.end() ? *found : nullptr;
}

bool Switchboard::has_ip(Ip ip) const {
  return std::ranges::any_of(stations_, [ip](const Station* at) { return at->address.ip == ip; });
}

// Each call starts where the last one ran out of room, so that no queue starves the rest.
void Switchboard::read_in_turn(Space& space, Received& received) {
  for (std::size_t left = open_queues_.size(); left > 0; --left) {
    if (received.count + kBurst > space.size()) {
      received.drained = false;
      return;
    }
    if (++next_queue_ >= open_queues_.size()) next_queue_ = 0;
    read(open_queues_[next_queue_], space, received);
  }
}

// The reader's own frames go through its inbox too, which keeps them in order with those that
// another station put there.
void Switchboard::distribute(Station& reader, Received& received) {
  if (rte_spinlock_trylock(&receive_lock_.lock) == 0) {
    received.drained = false;
    return;
  }
  Space space;
  Received found;
  read_in_turn(space, found);
  sort(Frames(space).first(found.count), &reader);
  rte_spinlock_unlock(&receive_lock_.lock);
  received.drained = received.drained && found.drained;
}

void Switchboard::sort(Frames frames, Station* fallback) const {
  const auto owner_of = [&](const rte_mbuf* frame) {
    const FrameHeader* header = as_datagram(bytes_of(*frame));
    Station* owner = header != nullptr ? find(header->destination()) : nullptr;
    return owner != nullptr ? owner : fallback;
  };
  Station* next = frames.empty() ? nullptr : owner_of(frames.front());
  while (!frames.empty()) {
    Station* const owner = next;
    std::size_t run = 1;
    while (run < frames.size() && (next = owner_of(frames[run])) == owner) ++run;
    if (owner != nullptr) {
      forward(*owner, frames.first(run));
    } else {
      free_frames(frames.first(run));
    }
    frames = frames.subspan(run);
  }
}

// Stations that have stopped polling must not take the frames that the others need.
void Switchboard::forward(Station& to, Frames frames) const {
  if (to.inbox.size() > 2 * kBurst && rte_mempool_avail_count(frames.front()->pool) < reserve_) {
    to.inbox.refuse(frames);
  } else {
    to.inbox.put(frames);
  }
}

std::size_t Switchboard::loop_back(Frames frames) const {
  for (rte_mbuf* frame : frames) link_of(*frame) = kLoopback;
  sort(frames, nullptr);
  return frames.size();
}

// Long enough for one burst of a running thread, and no longer, since the holder may not be
// running.
bool Switchboard::lock_briefly(const Link& link) {
  constexpr int kTries = 64;
  rte_spinlock_t* lock = &send_locks_[slot_of(link.id)].lock;
  for (int tries = 0; tries < kTries; ++tries) {
    if (rte_spinlock_is_locked(lock) == 0 && rte_spinlock_trylock(lock) != 0) return true;
    rte_pause();
  }
  return false;
}

void Switchboard::reclaim_sent(const Station& station, const Link& link) {
  if (!lock_briefly(link)) return;
  rte_eth_tx_done_cleanup(link.port, station.queue, 0);
  rte_spinlock_unlock(&send_locks_[slot_of(link.id)].lock);
}

}  // namespace rpc::dpdk
