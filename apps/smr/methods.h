// What the replicas offer their clients.
#pragma once

#include <librpc/typed.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "common/field_codec.h"

namespace apps::smr {

/// A request, and also an entry of the log. Gets go through the log too, so that a deposed leader
/// cannot answer with an old value.
struct Command {
  /// Unset, it is a get.
  std::optional<std::string_view> value;
  std::string_view key;
  /// A put takes effect only if its sequence is above the writer's last, so it is safe to repeat.
  std::uint64_t writer = 0;
  std::uint64_t sequence = 0;

  static auto fields(auto& self) {
    return std::tie(self.value, self.key, self.writer, self.sequence);
  }
};

struct Outcome {
  /// If not, this replica is not the leader, or stopped being it before it knew.
  bool is_committed = false;
  /// The key's value, for a get that found one.
  std::optional<std::string> value = {};
  /// Whom to ask instead, if this replica knows.
  std::optional<std::string> leader = {};

  static auto fields(auto& self) { return std::tie(self.is_committed, self.value, self.leader); }
};

struct ReplicaStatus {
  /// "leader", "follower", "candidate", "joining" or "stopped".
  std::string role;
  std::uint64_t term = 0;
  std::uint64_t last_applied = 0;

  static auto fields(auto& self) { return std::tie(self.role, self.term, self.last_applied); }
};

inline constexpr rpc::Method<Command, Outcome, FieldCodec> kExecute{11};
inline constexpr rpc::Method<rpc::Empty, ReplicaStatus, FieldCodec> kStatus{12};

}  // namespace apps::smr
