#include "apps/smr/replica.h"

#include <absl/strings/str_cat.h>

#include <optional>
#include <set>
#include <utility>

#include "apps/common/sizes.h"
#include "apps/smr/joiner.h"
#include "apps/smr/journal.h"
#include "apps/smr/methods.h"
#include "apps/smr/peers.h"
#include "apps/smr/raft_node.h"

namespace apps::smr {
namespace {

/// Bounds the answers that wait for the disk. Each peer message adds about one, of 100 bytes. A
/// healthy disk has only a few waiting, so only a stalled disk reaches this.
constexpr std::size_t kMaxBacklog = 16384;

class Replica {
 public:
  Replica(rpc::Endpoint& endpoint, ReplicaOptions options, std::shared_ptr<Disk> disk)
      : endpoint_(endpoint),
        options_(std::move(options)),
        journal_(std::move(disk)),
        peers_(endpoint, options_, journal_.metadata()),
        joiner_(endpoint, options_, journal_, peers_, [this] { start_raft(); }) {
    journal_.metadata().has_joined() ? start_raft() : joiner_.start();
  }

  absl::Status receive(Envelope envelope) {
    if (absl::Status status = peers_.admit(envelope); !status.ok()) return status;
    if (!node_) return absl::UnavailableError("its Raft could not start");
    if (journal_.backlog() >= kMaxBacklog) return absl::UnavailableError("its disk has stalled");
    return node_->receive(envelope.sender.id, std::move(envelope.message));
  }

  void answer_joiner(const JoinRequest& join, rpc::Request& request) {
    const absl::Status status = peers_.check_sender(join.sender);
    if (!status.ok()) return request.fail(status);
    if (join.step == JoinStep::kFence) joiner_.fence(join.sender);
    const PersistentState& state = journal_.state();
    JoinAnswer answer;
    answer.state.metadata = state.metadata;
    answer.last_term = state.last_term();
    answer.last_index = state.last_index();
    if (join.step == JoinStep::kCopy && node_) answer.state = node_->copy_state();
    journal_.after_sync([request = std::move(request), answer = std::move(answer)]() mutable {
      rpc::respond(request, kJoin, answer);
    });
  }

  void execute(const Command& command, rpc::Request& request) {
    const absl::Status sizes = check_sizes(command.key, command.value.value_or(""));
    if (!sizes.ok()) return request.fail(sizes);
    if (!node_) return request.reject(absl::UnavailableError("this replica has not joined yet"));
    node_->execute(std::move(request));
  }

  ReplicaStatus status() { return node_ ? node_->status() : ReplicaStatus{"joining"}; }

 private:
  // A server only logs what its callbacks throw.
  void start_raft() try {
    node_.emplace(endpoint_, options_, journal_, peers_);
  } catch (const std::exception& error) {
    options_.on_failure(absl::DataLossError(error.what()));
  }

  rpc::Endpoint& endpoint_;
  const ReplicaOptions options_;
  Journal journal_;
  Peers peers_;
  Joiner joiner_;
  /// Set once the replica has joined. Until then it neither votes nor stores entries.
  std::optional<RaftNode> node_;
};

}  // namespace

absl::Status check_members(const ReplicaOptions& options) {
  const std::set distinct(options.cluster.begin(), options.cluster.end());
  if (distinct.size() != options.cluster.size()) {
    return absl::InvalidArgumentError("--cluster lists an address twice");
  }
  if (options.id == 0 || options.id > options.cluster.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--id must be a place in --cluster, from 1 to ", options.cluster.size()));
  }
  return absl::OkStatus();
}

absl::Status start_replica(rpc::Endpoint& endpoint, const ReplicaOptions& options,
                           std::shared_ptr<Disk> disk) {
  if (absl::Status status = check_members(options); !status.ok()) return status;
  const auto replica = std::make_shared<Replica>(endpoint, options, std::move(disk));
  rpc::serve(endpoint, kExecute, [replica](const Command& command, rpc::Request& request) {
    replica->execute(command, request);
  });
  rpc::serve(endpoint, kStatus, [replica](rpc::Empty) { return replica->status(); });
  rpc::serve(endpoint, kMembers, [cluster = options.cluster](rpc::Empty) { return cluster; });
  rpc::serve(endpoint, kDeliver, [replica](Envelope envelope, rpc::Request& request) {
    const absl::Status status = replica->receive(std::move(envelope));
    status.ok() ? request.respond() : request.fail(status);
  });
  rpc::serve(endpoint, kJoin, [replica](const JoinRequest& join, rpc::Request& request) {
    replica->answer_joiner(join, request);
  });
  return absl::OkStatus();
}

}  // namespace apps::smr
