// How a replica with no data safely joins the cluster.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>
#include <librpc/endpoint.h>

#include <cstdint>
#include <map>
#include <string>

#include "apps/smr/journal.h"
#include "apps/smr/peers.h"
#include "apps/smr/replica_options.h"

namespace apps::smr {

/// A replica with no data cannot tell a first start from the loss of its votes and its log, and
/// neither can any one peer, which may never have heard from it. So it asks all of them:
///
/// 1. Survey. If none has data, they are forming a cluster. If one formed it with this very
///    incarnation, nothing has been forgotten either. In both cases the log starts empty.
/// 2. Fence. Otherwise each peer stores the new incarnation, and from then on refuses the old one,
///    be it a delayed message or a directory that turns up again. It reports its term and its log.
/// 3. Copy. Provided that every majority includes a peer with data, the most up-to-date of those
///    logs has every entry that the old incarnation helped, or can still help, to commit. And the
///    highest term is at least the last in which its vote can count. The replica takes that log,
///    and that term with its vote spent.
///
/// After any setback it starts again from the survey.
class Joiner {
 public:
  /// `on_joined` runs once the journal holds a state from which Raft may start.
  Joiner(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal, Peers& peers,
         absl::AnyInvocable<void()> on_joined);
  Joiner(const Joiner&) = delete;
  Joiner& operator=(const Joiner&) = delete;

  void start();

  /// Handles another replica's fence request, whether or not this one has joined.
  void fence(const Sender& sender);

 private:
  void ask_all(JoinStep step);
  void on_answer(JoinStep step, std::uint64_t id, absl::StatusOr<JoinAnswer> answer);
  void on_all_answered(JoinStep step);
  /// Returns the reason why copying would be unsafe, if there is one.
  std::string find_obstacle() const;
  std::size_t count_peers_with_data() const;
  std::uint64_t most_up_to_date_peer() const;
  std::vector<Member> list_members() const;
  void form_cluster();
  void join_as_founder(std::uint64_t cluster_id, std::vector<Member> members);
  void copy_from(std::uint64_t id);
  void join(PersistentState state);
  void retry(const std::string& obstacle);

  rpc::Endpoint& endpoint_;
  const ReplicaOptions& options_;
  Journal& journal_;
  Peers& peers_;
  absl::AnyInvocable<void()> on_joined_;
  const rpc::Time started_at_;
  /// The cluster that the survey found.
  std::uint64_t cluster_id_ = 0;
  /// The outcomes of the step under way, by peer.
  std::map<std::uint64_t, JoinAnswer> answers_;
  std::map<std::uint64_t, absl::Status> errors_;
  std::string reported_obstacle_;
};

}  // namespace apps::smr
