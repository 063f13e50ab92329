// The throttles of the sessions to one peer.
#pragma once

#include <absl/container/node_hash_map.h>

#include <chrono>
#include <cstdint>
#include <memory>

#include "lib/call/throttle.h"
#include "lib/packet/link.h"

namespace rpc::detail {

/// The sessions to a peer share its path, and so one Throttle. A session with a rate limit has its
/// own, since its queue says nothing about the others'. This object is attached to the Peer only
/// while there is a throttle, and calls to that peer do not take the fast path meanwhile.
class PeerThrottles final : public PeerAttachment {
 public:
  /// `count` is the number of these objects in the endpoint.
  explicit PeerThrottles(std::uint32_t& count) : count_(count) { ++count_; }
  PeerThrottles(const PeerThrottles&) = delete;
  PeerThrottles& operator=(const PeerThrottles&) = delete;
  ~PeerThrottles() override { --count_; }

  /// The link must be open.
  static Throttle& find_or_add(Link& link, std::uint32_t& count) {
    std::unique_ptr<PeerAttachment>& attachment = link.peer_attachment();
    if (attachment == nullptr) attachment = std::make_unique<PeerThrottles>(count);
    return static_cast<PeerThrottles&>(*attachment).throttles_[key_of(link)];
  }

  /// Returns null if the link has no throttle.
  static Throttle* find(Link& link) {
    auto* const self = static_cast<PeerThrottles*>(link.peer_attachment().get());
    if (self == nullptr) return nullptr;
    const auto entry = self->throttles_.find(key_of(link));
    return entry != self->throttles_.end() ? &entry->second : nullptr;
  }

  static void remove_expired(Link& link, Time now) {
    auto* const self = static_cast<PeerThrottles*>(link.peer_attachment().get());
    if (self == nullptr || now < self->check_at_) return;
    self->check_at_ = now + kCheckInterval;
    absl::erase_if(self->throttles_,
                   [now](const auto& entry) { return entry.second.has_expired(now); });
    if (self->throttles_.empty()) link.peer_attachment().reset();
  }

 private:
  static constexpr Duration kCheckInterval = std::chrono::milliseconds(1);

  static std::uint64_t key_of(const Link& link) { return link.has_rate_limit() ? link.token() : 0; }

  std::uint32_t& count_;
  absl::node_hash_map<std::uint64_t, Throttle> throttles_;
  Time check_at_;
};

}  // namespace rpc::detail
