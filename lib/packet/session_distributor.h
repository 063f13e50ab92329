// Chooses the endpoint of a group that takes each new session.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "lib/packet/accept_stats.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Assigns sessions round-robin, so that one peer's sessions land on different members. A member
/// with more than its share is skipped, which restores the balance after sessions close.
class SessionDistributor {
 public:
  struct Member {
    std::uint16_t port = 0;
    std::shared_ptr<const AcceptStats> accept_stats;
  };

  /// The first member is the leader, which owns this object.
  explicit SessionDistributor(const std::vector<Member>& members);

  /// Returns the index of the member for this handshake, and the same index for a repeated cookie.
  /// The leader is chosen only if it has room or no other member accepts sessions.
  std::size_t choose(std::uint64_t cookie, bool first_has_room, Time now);

  std::size_t size() const { return members_.size(); }
  std::uint16_t port_of(std::size_t index) const { return members_[index].member.port; }

 private:
  /// Anyone can send a Hello, so the state kept for Hellos is bounded. A peer runs at most 32
  /// handshakes at once, so this covers 128 peers that all connect as fast as they can.
  static constexpr std::size_t kMaxRemembered = 4096;
  /// A redirected peer that has not connected by then has given up, or fallen back to the leader.
  static constexpr Duration kArrivalTimeout = std::chrono::seconds(1);

  struct MemberState {
    void update(Time now);
    /// Includes the peers that are still connecting, since the counters lag a burst by a round
    /// trip.
    std::uint64_t load() const { return opened - ended + expected.size(); }

    Member member;
    /// When each peer that is still connecting was assigned to this member.
    std::deque<Time> expected = {};
    /// The values last read from the member's AcceptStats.
    std::uint64_t opened = 0;
    std::uint64_t ended = 0;
    bool is_candidate = false;
  };

  std::size_t take_turn(bool first_has_room, Time now);

  std::vector<MemberState> members_;
  std::size_t turn_ = 0;
  absl::flat_hash_map<std::uint64_t, std::size_t> choices_;
  /// The keys of `choices_`, the oldest first.
  std::deque<std::uint64_t> cookies_;
};

}  // namespace rpc::detail
