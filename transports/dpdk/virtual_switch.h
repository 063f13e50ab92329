// A software switch that connects the endpoints of one network to its ports, and to each other.
#pragma once

#include <absl/functional/function_ref.h>
#include <rte_ethdev.h>
#include <rte_spinlock.h>

#include <array>
#include <optional>
#include <vector>

#include "transports/dpdk/asymmetric_rw_lock.h"
#include "transports/dpdk/frame.h"
#include "transports/dpdk/memif_rings.h"
#include "transports/dpdk/rx_backlog.h"

namespace rpc::dpdk {

/// The mbufs in one call to a PMD. Vectorized PMDs want a multiple of 8.
inline constexpr std::size_t kBurst = 32;

/// The queue pair of every endpoint that has none of its own.
inline constexpr std::uint16_t kSharedQueue = 0;

inline Bytes bytes_of(const rte_mbuf& frame) {
  return {rte_pktmbuf_mtod(&frame, const std::byte*), frame.data_len};
}

/// The link on which an mbuf was received, which is kept in the mbuf's user field.
inline LinkId& link_of(rte_mbuf& frame) { return frame.hash.usr; }

/// The part of an endpoint that the switch and the other endpoints of its network use.
struct LocalEndpoint {
  LocalEndpoint(AsymmetricRwLock& rw_lock, std::uint32_t backlog_frames)
      : lock_reader(rw_lock), backlog(backlog_frames) {}

  Address address;
  std::uint16_t queue = kSharedQueue;
  /// On its own cache line, since the endpoint's thread writes it on every poll.
  alignas(RTE_CACHE_LINE_SIZE) AsymmetricRwLock::Reader lock_reader;
  alignas(RTE_CACHE_LINE_SIZE) RxBacklog backlog;
};

/// A started port.
struct Link {
  LinkId id = 0;
  std::uint16_t port = 0;
  std::uint16_t queues = 1;
  std::uint16_t max_datagram_bytes = 0;
  /// Null unless the port is a memif whose rings have a known layout.
  MemifRings* rings = nullptr;
};

/// A queue that no endpoint owns is polled by whichever endpoint gets to it, which puts each mbuf
/// in the backlog of its destination. An endpoint that is alone on its network takes no spinlock.
class VirtualSwitch {
 public:
  static constexpr std::size_t kMaxLinks = RTE_MAX_ETHPORTS;
  /// The fixed id of the link in a network that has at most one.
  static constexpr LinkId kOnlyLink = 1 << 16;
  /// The link between the endpoints of this network.
  static constexpr LinkId kLoopback = kOnlyLink | kMaxLinks;

  /// A long backlog drops further mbufs while the pool has fewer than `reserve` free.
  explicit VirtualSwitch(std::uint32_t reserve);

  AsymmetricRwLock& rw_lock() { return rw_lock_; }

  // These take the write lock.

  void add(LocalEndpoint& endpoint);
  void remove(LocalEndpoint& endpoint);
  /// Gives the link an id that no other has had, unless it has `kOnlyLink`.
  LinkId add_link(Link link);
  /// Delivers the frames that are still queued on the link, and wakes every endpoint.
  void remove_link(LinkId id);

  // These need the read lock.

  bool is_shared() const { return endpoints_.size() > 1; }
  bool has_one_link() const { return link_count_ == 1; }
  std::uint64_t removed_links() const { return removed_links_; }
  LocalEndpoint* find(const Address& address) const;
  bool has_ip(Ip ip) const;

  const Link* link(LinkId id) const {
    const Link& found = links_[slot_of(id)];
    return found.id == id ? &found : nullptr;
  }

  struct Received {
    std::size_t count = 0;
    bool drained = true;
  };
  using MbufArray = std::array<rte_mbuf*, 2 * kBurst>;

  /// Receives mbufs for `endpoint`. Some may be addressed to another endpoint, or to none. An
  /// endpoint with its own queue polls the unowned queues only if `poll_unowned` is set.
  [[gnu::always_inline]] Received receive(LocalEndpoint& endpoint, MbufArray& space,
                                          bool poll_unowned) {
    Received received;
    if (endpoint.queue != kSharedQueue) {
      read({kOnlyLink, links_[0].port, endpoint.queue}, space, received);
      if (poll_unowned) distribute(endpoint, received);
    } else if (is_shared()) {
      distribute(endpoint, received);
    } else if (unowned_queues_.size() == 1) {
      read(unowned_queues_.front(), space, received);
    } else {
      read_round_robin(space, received);
    }
    if (!endpoint.backlog.empty()) {
      received.count += endpoint.backlog.dequeue(Mbufs(space).subspan(received.count));
      received.drained = received.drained && received.count < space.size();
    }
    return received;
  }

  /// Returns how many mbufs were accepted, or nothing if another endpoint is using the queue.
  std::optional<std::size_t> transmit(const LocalEndpoint& endpoint, const Link& link,
                                      Mbufs frames) {
    if (link.id == kLoopback) return loop_back(frames);
    const bool needs_lock = endpoint.queue == kSharedQueue && is_shared();
    if (needs_lock && !try_lock_tx(link)) return std::nullopt;
    const std::size_t taken = link.rings != nullptr
                                  ? link.rings->send(link.port, frames)
                                  : rte_eth_tx_burst(link.port, endpoint.queue, frames.data(),
                                                     static_cast<std::uint16_t>(frames.size()));
    if (needs_lock) rte_spinlock_unlock(&send_locks_[slot_of(link.id)].lock);
    return taken;
  }

  /// Asks the PMD to free the mbufs that it has sent. Few PMDs support that.
  void reclaim_sent(const LocalEndpoint& endpoint, const Link& link);

  /// Adds mbufs to an endpoint's backlog, or drops them if that is full.
  void forward(LocalEndpoint& to, Mbufs frames) const;

 private:
  struct Queue {
    LinkId link;
    std::uint16_t port;
    std::uint16_t index;
    MemifRings* rings = nullptr;
  };
  struct alignas(RTE_CACHE_LINE_SIZE) PaddedLock {
    rte_spinlock_t lock = RTE_SPINLOCK_INITIALIZER;
  };

  static std::size_t slot_of(LinkId id) { return id & 0xffff; }

  [[gnu::always_inline]] static void read(const Queue& queue, MbufArray& space,
                                          Received& received) {
    rte_mbuf** const next = &space[received.count];
    const Mbufs frames(next, queue.rings != nullptr
                                 ? queue.rings->receive(queue.port, {next, kBurst})
                                 : rte_eth_rx_burst(queue.port, queue.index, next, kBurst));
    for (rte_mbuf* frame : frames) link_of(*frame) = queue.link;
    received.count += frames.size();
    if (frames.size() == kBurst) received.drained = false;
  }

  void read_round_robin(MbufArray& space, Received& received);
  void distribute(LocalEndpoint& reader, Received& received);
  /// Forwards each mbuf to its destination. One with none goes to `fallback`, or is freed.
  void dispatch(Mbufs frames, LocalEndpoint* fallback) const;
  std::size_t loop_back(Mbufs frames) const;
  bool try_lock_tx(const Link& link);
  void drain(const Link& link) const;
  void update_unowned_queues();

  AsymmetricRwLock rw_lock_;
  const std::uint32_t reserve_;
  std::vector<LocalEndpoint*> endpoints_;
  /// Indexed by `slot_of`. An unused entry has the id 0.
  std::array<Link, kMaxLinks + 1> links_{};
  std::size_t link_count_ = 0;
  std::uint64_t removed_links_ = 0;
  std::uint16_t generation_ = 1;
  /// The receive queues that no endpoint has to itself.
  std::vector<Queue> unowned_queues_;

  /// Serializes the endpoints that poll `unowned_queues_`, and guards `next_queue_`.
  PaddedLock receive_lock_;
  std::size_t next_queue_ = 0;
  std::array<PaddedLock, kMaxLinks> send_locks_;
};

}  // namespace rpc::dpdk
