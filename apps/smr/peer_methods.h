// What the replicas offer each other.
#pragma once

#include <librpc/typed.h>

#include <cstdint>
#include <optional>
#include <tuple>

#include "apps/common/field_codec.h"
#include "apps/smr/persistent_state.h"
#include "apps/smr/raft_message.h"

namespace apps::smr {

struct Sender {
  /// A hash of the list of replicas.
  std::uint64_t addresses = 0;
  std::uint64_t cluster_id = 0;
  std::uint64_t id = 0;
  std::uint64_t incarnation = 0;

  static auto fields(auto& self) {
    return std::tie(self.addresses, self.cluster_id, self.id, self.incarnation);
  }
};

struct Envelope {
  Sender sender;
  std::uint64_t receiver_incarnation = 0;
  WireMessage message;

  static auto fields(auto& self) {
    return std::tie(self.sender, self.receiver_incarnation, self.message);
  }
};

/// joiner.h explains the steps.
enum class JoinStep : std::uint8_t { kSurvey, kFence, kCopy };

struct JoinRequest {
  Sender sender;
  JoinStep step = JoinStep::kSurvey;

  static auto fields(auto& self) { return std::tie(self.sender, self.step); }
};

struct JoinAnswer {
  /// The state includes the snapshot and the log only in `JoinStep::kCopy`.
  PersistentState state;
  std::uint64_t last_term = 0;
  std::uint64_t last_index = 0;

  static auto fields(auto& self) { return std::tie(self.state, self.last_term, self.last_index); }
};

/// Raft's messages are one-way: its answers are calls in the other direction. Raft itself repeats
/// those that matter, so the channel should not.
inline constexpr rpc::Method<Envelope, rpc::Empty, FieldCodec> kDeliver{13, "smr.Deliver"};
inline constexpr rpc::Method<JoinRequest, JoinAnswer, FieldCodec> kJoin{14, "smr.Join",
                                                                        rpc::kIdempotent};

/// How many election timeouts a snapshot may take to arrive.
inline constexpr int kSnapshotTimeouts = 10;

}  // namespace apps::smr
