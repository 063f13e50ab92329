// A replica's channels to the others, and its checks of who they are.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <librpc/channel.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "apps/smr/peer_methods.h"
#include "apps/smr/persistent_state.h"
#include "apps/smr/replica_options.h"

namespace apps::smr {

/// Calls `on_failure` if so many of the others refuse this replica that it can have no majority.
class Peers {
 public:
  /// `metadata` is this replica's own, and is read as it changes. Throws on a malformed address.
  Peers(rpc::Endpoint& endpoint, const ReplicaOptions& options, const Metadata& metadata);

  void send(std::uint64_t id, WireMessage message);

  /// Whether the peer has been getting its messages.
  bool is_reachable(std::uint64_t id) const { return peers_.at(id - 1).is_reachable; }

  /// `on_answer` runs once, in a later `poll()`.
  void ask(std::uint64_t id, JoinStep step, std::uint64_t cluster_id,
           const std::function<void(absl::StatusOr<JoinAnswer>)>& on_answer);

  /// Checks that the sender is another replica of the same list. Any error is sent back to it.
  absl::Status check_sender(const Sender& sender) const;

  /// Checks that the message may be passed to Raft. Any error is sent back to its sender.
  absl::Status admit(const Envelope& envelope);

 private:
  struct Peer {
    rpc::Channel channel;
    bool is_reachable = true;
    bool refuses_us = false;
    /// The last security error that was reported. It is not repeated until the peer has answered.
    std::string security_notice;
  };

  Sender identify(std::uint64_t cluster_id) const;
  void on_reply(std::uint64_t id, const absl::Status& status);
  void report_security_failure(std::uint64_t id, const absl::Status& status);

  rpc::Endpoint& endpoint_;
  const ReplicaOptions& options_;
  const Metadata& metadata_;
  const std::uint64_t addresses_hash_;
  /// In the order of the list of replicas. This replica's own element is unused.
  std::vector<Peer> peers_;
};

}  // namespace apps::smr
