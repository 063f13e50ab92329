// The links of an endpoint, by the keys that packets carry.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "lib/time/alarm.h"

namespace rpc::detail {

class Link;

/// Ids are reused at once. The token distinguishes a link from an earlier one with the same id.
class LinkTable {
 public:
  /// Finds links by a key that the peer can influence. If two links have the same key, the first
  /// keeps it.
  class Index {
   public:
    void add(std::uint64_t key, Link& link) { links_.try_emplace(key, &link); }

    void remove(std::uint64_t key, const Link& link) {
      if (find(key) == &link) links_.erase(key);
    }

    Link* find(std::uint64_t key) const {
      const auto entry = links_.find(key);
      return entry != links_.end() ? entry->second : nullptr;
    }

   private:
    absl::flat_hash_map<std::uint64_t, Link*> links_;
  };

  explicit LinkTable(Alarm& alarm) : alarm_(alarm) {}

  std::size_t size() const { return links_.size() - free_ids_.size(); }
  std::uint32_t id_limit() const { return id_limit_; }

  /// Returns the link's id.
  std::uint32_t add(Link& link) {
    if (free_ids_.empty()) {
      free_ids_.push_back(id_limit_++);
      links_.push_back(nullptr);
    }
    const std::uint32_t id = free_ids_.back();
    free_ids_.pop_back();
    links_[id] = &link;
    return id;
  }

  void remove(std::uint32_t id) {
    links_[id] = nullptr;
    free_ids_.push_back(id);
  }

  /// A finished link has nothing more to do, and waits to be destroyed at the end of the pass.
  void set_finished(std::uint32_t id) {
    finished_.push_back(id);
    alarm_.set_now();
  }
  bool has_finished() const { return !finished_.empty(); }
  std::vector<std::uint32_t> take_finished() { return std::exchange(finished_, {}); }

  Link* find(std::uint32_t id) const { return usually(id < id_limit_) ? links_[id] : nullptr; }

  /// Keyed by the token that a link sends, since the sender of a Reset does not know the link's id.
  Index by_token;
  /// Holds the half-open links, so that a retransmitted Open finds the link that the first one
  /// created.
  Index by_cookie;

 private:
  std::uint32_t id_limit_ = 0;
  std::vector<Link*> links_;
  std::vector<std::uint32_t> free_ids_;
  std::vector<std::uint32_t> finished_;
  Alarm& alarm_;
};

}  // namespace rpc::detail
