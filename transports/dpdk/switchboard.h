// Connects the endpoints of one network to its ports, and to each other.
#pragma once

#include <absl/functional/function_ref.h>
#include <rte_ethdev.h>
#include <rte_spinlock.h>

#include <array>
#include <optional>
#include <vector>

#include "transports/dpdk/frame.h"
#include "transports/dpdk/gate.h"
#include "transports/dpdk/inbox.h"

namespace rpc::dpdk {

/// Frames that move in one call to a driver. Vector drivers want a multiple of 8.
inline constexpr std::size_t kBurst = 32;

/// The queue pair of every endpoint that has none of its own.
inline constexpr std::uint16_t kSharedQueue = 0;

inline Bytes bytes_of(const rte_mbuf& frame) {
  return {rte_pktmbuf_mtod(&frame, const std::byte*), frame.data_len};
}

/// A received frame carries the link that it came by.
inline LinkId& link_of(rte_mbuf& frame) { return frame.hash.usr; }

/// One endpoint, as the others on its network see it.
struct Station {
  Station(Gate& gate, std::uint32_t inbox_frames) : seat(gate), inbox(inbox_frames) {}

  Address address;
  std::uint16_t queue = kSharedQueue;
  /// On its own cache line, as its thread writes it on every pass.
  alignas(RTE_CACHE_LINE_SIZE) Gate::Seat seat;
  alignas(RTE_CACHE_LINE_SIZE) Inbox inbox;
};

/// A started port.
struct Link {
  LinkId id = 0;
  std::uint16_t port = 0;
  std::uint16_t queues = 1;
  std::uint16_t max_datagram_bytes = 0;
};

/// A queue that no station owns is read by whichever station gets to it, and that one puts each
/// frame in the inbox of the station that it is for. A station that is alone takes no lock.
class Switchboard {
 public:
  static constexpr std::size_t kMaxLinks = RTE_MAX_ETHPORTS;
  /// The only link of a network that has one, whenever it is plugged in.
  static constexpr LinkId kOnlyLink = 1 << 16;
  /// Leads to the other stations.
  static constexpr LinkId kLoopback = kOnlyLink | kMaxLinks;

  /// Inboxes refuse frames that would leave fewer than `reserve` in their pool.
  explicit Switchboard(std::uint32_t reserve);

  Gate& gate() { return gate_; }

  // These close the gate.

  void add(Station& station);
  void remove(Station& station);
  /// Gives the link an id that no other has had, unless it has `kOnlyLink`.
  LinkId plug(Link link);
  /// Frames that wait on the link still reach their stations, which are woken.
  void unplug(LinkId id);

  // These need a pass.

  bool is_shared() const { return stations_.size() > 1; }
  bool has_one_link() const { return link_count_ == 1; }
  std::uint64_t unplugged_links() const { return unplugged_links_; }
  Station* find(const Address& address) const;
  bool has_ip(Ip ip) const;

  const Link* link(LinkId id) const {
    const Link& found = links_[slot_of(id)];
    return found.id == id ? &found : nullptr;
  }

  struct Received {
    std::size_t count = 0;
    bool drained = true;
  };
  using Space = std::array<rte_mbuf*, 2 * kBurst>;

  /// Takes frames that wait for `station`. Some may be for another station, or for none. A station
  /// with its own queue reads the open ones only if `sweep`.
  [[gnu::always_inline]] Received receive(Station& station, Space& space, bool sweep) {
    Received received;
    if (station.queue != kSharedQueue) {
      read({kOnlyLink, links_[0].port, station.queue}, space, received);
      if (sweep) distribute(station, received);
    } else if (is_shared()) {
      distribute(station, received);
    } else if (open_queues_.size() == 1) {
      read(open_queues_.front(), space, received);
    } else {
      read_in_turn(space, received);
    }
    if (!station.inbox.empty()) {
      received.count += station.inbox.take(Frames(space).subspan(received.count));
      received.drained = received.drained && received.count < space.size();
    }
    return received;
  }

  /// Returns how many frames were taken, or nothing if another station is using the queue.
  std::optional<std::size_t> transmit(const Station& station, const Link& link, Frames frames) {
    if (link.id == kLoopback) return loop_back(frames);
    const bool needs_lock = station.queue == kSharedQueue && is_shared();
    if (needs_lock && !lock_briefly(link)) return std::nullopt;
    const std::size_t taken = rte_eth_tx_burst(link.port, station.queue, frames.data(),
                                               static_cast<std::uint16_t>(frames.size()));
    if (needs_lock) rte_spinlock_unlock(&send_locks_[slot_of(link.id)].lock);
    return taken;
  }

  /// Asks the driver to free the frames that it has sent. Few drivers can.
  void reclaim_sent(const Station& station, const Link& link);

  /// Hands frames to a station, or drops them if its inbox is full.
  void forward(Station& to, Frames frames) const;

 private:
  struct Queue {
    LinkId link;
    std::uint16_t port;
    std::uint16_t index;
  };
  struct alignas(RTE_CACHE_LINE_SIZE) PaddedLock {
    rte_spinlock_t lock = RTE_SPINLOCK_INITIALIZER;
  };

  static std::size_t slot_of(LinkId id) { return id & 0xffff; }

  [[gnu::always_inline]] static void read(const Queue& queue, Space& space, Received& received) {
    const Frames frames(&space[received.count],
                        rte_eth_rx_burst(queue.port, queue.index, &space[received.count], kBurst));
    for (rte_mbuf* frame : frames) link_of(*frame) = queue.link;
    received.count += frames.size();
    if (frames.size() == kBurst) received.drained = false;
  }

  void read_in_turn(Space& space, Received& received);
  void distribute(Station& reader, Received& received);
  /// Forwards each frame to its station, or else to `fallback`, or else frees it.
  void sort(Frames frames, Station* fallback) const;
  std::size_t loop_back(Frames frames) const;
  bool lock_briefly(const Link& link);
  void drain(const Link& link) const;
  void list_open_queues();

  Gate gate_;
  const std::uint32_t reserve_;
  std::vector<Station*> stations_;
  /// By slot. The id of an empty one is 0.
  std::array<Link, kMaxLinks + 1> links_{};
  std::size_t link_count_ = 0;
  std::uint64_t unplugged_links_ = 0;
  std::uint16_t generation_ = 1;
  /// The queues that no station owns.
  std::vector<Queue> open_queues_;

  /// Guards `open_queues_` and `next_queue_` between stations.
  PaddedLock receive_lock_;
  std::size_t next_queue_ = 0;
  std::array<PaddedLock, kMaxLinks> send_locks_;
};

}  // namespace rpc::dpdk
