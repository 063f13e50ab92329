// What the replicas offer their clients.
#pragma once

#include <librpc/typed.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "apps/common/field_codec.h"

namespace apps::smr {

/// A request, and also an entry of the log. Gets go through the log too, so that a deposed leader
/// cannot answer with an old value.
struct Command {
  /// If this is unset, the command is a get.
  std::optional<std::string_view> value;
  std::string_view key;
  /// A put takes effect only if its sequence is above the writer's last, so it is safe to repeat.
  std::uint64_t writer = 0;
  std::uint64_t sequence = 0;

  static auto fields(auto& self) {
    return std::tie(self.value, self.key, self.writer, self.sequence);
  }
};

/// The key's value, for a get that found one.
using Outcome = std::optional<std::string>;

struct ReplicaStatus {
  /// "leader", "follower", "candidate", "joining" or "stopped".
  std::string role;
  std::uint64_t term = 0;
  std::uint64_t last_applied = 0;

  static auto fields(auto& self) { return std::tie(self.role, self.term, self.last_applied); }
};

/// Only the leader accepts it. ABORTED means that it was deposed before it knew the outcome.
inline constexpr rpc::Method<Command, Outcome, FieldCodec> kExecute{15, "smr.Execute",
                                                                    rpc::kIdempotent};
inline constexpr rpc::Method<rpc::Empty, ReplicaStatus, FieldCodec> kStatus{12, "smr.Status",
                                                                            rpc::kIdempotent};
/// Every replica's address.
inline constexpr rpc::Method<rpc::Empty, std::vector<std::string>, FieldCodec> kMembers{
    16, "smr.Members", rpc::kIdempotent};

}  // namespace apps::smr
