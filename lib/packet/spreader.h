// Chooses the endpoint of a group that takes each new session.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "lib/packet/intake.h"
#include "librpc/types.h"

namespace rpc::detail {

/// The members take turns, so that one peer's sessions land on different ones. A member that has
/// more than its share misses its turn, which evens out what departures have made uneven.
class Spreader {
 public:
  struct Member {
    std::uint16_t port = 0;
    std::shared_ptr<const Intake> intake;
  };

  /// The first member is the endpoint that owns this.
  explicit Spreader(const std::vector<Member>& members);

  /// The index of the member for the handshake with this cookie, which is the same if it is asked
  /// again. The first is chosen only if it has room or no other accepts sessions.
  std::size_t choose(std::uint64_t cookie, bool first_has_room, Time now);

  std::size_t size() const { return seats_.size(); }
  std::uint16_t port_of(std::size_t index) const { return seats_[index].member.port; }

 private:
  /// Anyone can send a Hello, so what it leaves behind is bounded. A peer runs at most 32
  /// handshakes at once, so this covers 128 peers that all connect as fast as they can.
  static constexpr std::size_t kMaxRemembered = 4096;
  /// A peer that has not arrived by then has given up, or has gone back to the first member.
  static constexpr Duration kTimeToArrive = std::chrono::seconds(1);

  struct Seat {
    void update(Time now);
    /// Peers on their way count, or a burst would be judged by figures that are a round trip old.
    std::uint64_t load() const { return opened - ended + expected.size(); }

    Member member;
    /// When each peer that has not yet arrived was sent here.
    std::deque<Time> expected = {};
    /// As last read from the intake.
    std::uint64_t opened = 0;
    std::uint64_t ended = 0;
    bool is_candidate = false;
  };

  std::size_t take_turn(bool first_has_room, Time now);

  std::vector<Seat> seats_;
  std::size_t turn_ = 0;
  absl::flat_hash_map<std::uint64_t, std::size_t> choices_;
  /// The keys of `choices_`, the oldest first.
  std::deque<std::uint64_t> cookies_;
};

}  // namespace rpc::detail
