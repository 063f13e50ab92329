// A queue that serves peers fairly while they wait for a resource, such as a worker.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/node_hash_map.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/assert.h"
#include "lib/base/fair_share.h"
#include "lib/base/list.h"

namespace rpc::detail {

/// The base class of a FairQueue's items. An item must be removed before it is destroyed.
class FairQueueNode : public ListNode<FairQueueNode> {
 public:
  explicit FairQueueNode(PeerId peer) : peer_(peer) {}

  PeerId peer() const { return peer_; }
  bool is_queued() const { return is_linked(); }

 private:
  template <typename>
  friend class FairQueue;

  PeerId peer_;
  std::uint64_t queued_cost_ = 0;
};

/// Self-clocked fair queueing: each peer's items keep their order, and peers get equal shares of
/// `Item::cost()`. Of the peers' first items, a cheap one goes before a costly one, and none
/// starves. It does not own its items.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return turns_.empty(); }

  void push(Item& item) {
    Flow& flow = flows_[item.peer()];
    const bool is_first = flow.items.empty();
    flow.items.push_back(item);
    flow.cost += item.queued_cost_ = item.cost();
    if (is_first) schedule(flow);
  }

  /// The item whose turn it is.
  Item& front() const { return turns_.begin()->second->items.front(); }

  /// Searches the first item of each peer, in service order. Returns the first match, or null.
  template <typename Predicate>
  Item* find(Predicate is_wanted) const {
    for (const auto& [turn, flow] : turns_) {
      if (is_wanted(flow->items.front())) return &flow->items.front();
    }
    return nullptr;
  }

  /// `visit(item)` must not change the queue.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [turn, flow] : turns_) flow->items.for_each(visit);
  }

  /// Removes a peer's first item, which uses up that peer's turn.
  void serve(Item& item) {
    Flow& flow = flows_.at(item.peer());
    RPC_ASSERT(&flow.items.front() == &item);
    clock_ = std::max(clock_, flow.turn.first);
    if (!unlink(flow, item)) return;
    turns_.erase(flow.turn);
    schedule(flow);
  }

  /// Removes any item, at no cost to its peer.
  void remove(Item& item) { unlink(flows_.at(item.peer()), item); }

  /// Estimates the total cost that would be served before a new item of this cost.
  std::uint64_t cost_ahead(PeerId peer, std::uint64_t cost) const {
    const auto own = flows_.find(peer);
    const std::uint64_t own_cost = own != flows_.end() ? own->second.cost : 0;
    // Each other peer is served at most as much as this one. A sample of the peers stands for all.
    constexpr std::size_t kSample = 16;
    std::uint64_t sum = 0;
    std::size_t count = 0;
    for (auto turn = turns_.begin(); turn != turns_.end() && count < kSample; ++turn, ++count) {
      sum += std::min(turn->second->cost, own_cost + cost);
    }
    return count == 0 ? 0 : std::max(own_cost, sum / count * turns_.size());
  }

 private:
  /// A virtual finish time, and a serial number that breaks ties.
  using Turn = std::pair<std::uint64_t, std::uint64_t>;

  struct Flow {
    List<Item, FairQueueNode> items;
    std::uint64_t cost = 0;
    Turn turn;
  };

  // Reads the cost again, since it may be an estimate that has improved since `push`.
  void schedule(Flow& flow) {
    flow.turn = {clock_ + std::max<std::uint64_t>(flow.items.front().cost(), 1), ++serial_};
    turns_.emplace(flow.turn, &flow);
  }

  /// Returns whether the flow still exists.
  bool unlink(Flow& flow, Item& item) {
    item.ListNode<FairQueueNode>::unlink();
    flow.cost -= item.queued_cost_;
    if (!flow.items.empty()) return true;
    turns_.erase(flow.turn);
    flows_.erase(item.peer());
    return false;
  }

  absl::node_hash_map<PeerId, Flow> flows_;
  absl::btree_map<Turn, Flow*> turns_;
  /// The virtual time: the total cost that a peer which always had items would have been served.
  std::uint64_t clock_ = 0;
  std::uint64_t serial_ = 0;
};

}  // namespace rpc::detail
