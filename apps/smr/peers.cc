#include "apps/smr/peers.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "apps/common/process.h"

namespace apps::smr {

Peers::Peers(rpc::Endpoint& endpoint, const ReplicaOptions& options, const Metadata& metadata)
    : endpoint_(endpoint),
      options_(options),
      metadata_(metadata),
      addresses_hash_(raft_digest(absl::StrJoin(options.cluster, ",").c_str(), 0)),
      peers_(options.cluster.size()) {
  for (std::size_t index = 0; index < peers_.size(); ++index) {
    if (index + 1 == options.id) continue;
    peers_[index].channel = value_or_throw(rpc::Channel::create(endpoint, options.cluster[index]));
  }
}

void Peers::send(std::uint64_t id, WireMessage message) {
  // Raft retransmits whatever it still needs, so a message may time out on a peer that is dead.
  const bool is_large = message.type == RAFT_IO_INSTALL_SNAPSHOT;
  const rpc::Duration timeout = options_.election_timeout * (is_large ? kSnapshotTimeouts : 1);
  const Envelope envelope{identify(metadata_.cluster_id), metadata_.members.at(id - 1).incarnation,
                          std::move(message)};
  const auto call =
      rpc::call(peers_.at(id - 1).channel, kDeliver, envelope, {.timeout = timeout},
                [this, id](const rpc::Reply<rpc::Empty>& reply) { on_reply(id, reply.status()); });
  if (!call.ok()) peers_[id - 1].is_reachable = false;
}

void Peers::ask(std::uint64_t id, JoinStep step, std::uint64_t cluster_id,
                const std::function<void(absl::StatusOr<JoinAnswer>)>& on_answer) {
  const rpc::Duration timeout =
      options_.election_timeout * (step == JoinStep::kCopy ? kSnapshotTimeouts : 1);
  const auto call =
      rpc::call(peers_.at(id - 1).channel, kJoin, {identify(cluster_id), step},
                {.timeout = timeout}, [this, id, on_answer](rpc::Reply<JoinAnswer> reply) {
                  on_reply(id, reply.status());
                  on_answer(std::move(reply));
                });
  if (!call.ok()) endpoint_.run_after({}, [on_answer, error = call.status()] { on_answer(error); });
}

absl::Status Peers::check_sender(const Sender& sender) const {
  if (sender.addresses != addresses_hash_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "replica ", options_.id,
        " was started with another --cluster: ", absl::StrJoin(options_.cluster, ",")));
  }
  if (sender.id == 0 || sender.id > peers_.size() || sender.id == options_.id) {
    return absl::FailedPreconditionError(
        absl::StrCat("replica ", options_.id, " has no peer with the --id ", sender.id));
  }
  return absl::OkStatus();
}

absl::Status Peers::admit(const Envelope& envelope) {
  const Sender& sender = envelope.sender;
  if (absl::Status status = check_sender(sender); !status.ok()) return status;
  if (!metadata_.has_joined()) return absl::UnavailableError("this replica has not joined yet");
  if (sender.cluster_id != metadata_.cluster_id) {
    return absl::FailedPreconditionError(
        absl::StrCat("replicas ", sender.id, " and ", options_.id,
                     " hold the data of different clusters that had these addresses"));
  }
  // An old incarnation lacks the votes and entries of its replacement, so it could help to elect a
  // leader that lacks a committed put.
  if (sender.incarnation != metadata_.members[sender.id - 1].incarnation) {
    return absl::FailedPreconditionError(absl::StrCat(
        "replica ", sender.id, " has since run with other data, so this data is out of date; ",
        "delete its data directory and start it again"));
  }
  // A replica with outdated data thus hears from no leader. It calls an election, and so learns
  // from all the others that it is refused.
  if (envelope.receiver_incarnation != metadata_.incarnation) {
    return absl::UnavailableError("this message is for another incarnation");
  }
  peers_[sender.id - 1].refuses_us = false;
  return absl::OkStatus();
}

Sender Peers::identify(std::uint64_t cluster_id) const {
  return {addresses_hash_, cluster_id, options_.id, metadata_.incarnation};
}

void Peers::on_reply(std::uint64_t id, const absl::Status& status) {
  Peer& peer = peers_[id - 1];
  peer.is_reachable = status.ok();
  if (status.ok()) peer.security_notice.clear();
  const rpc::Cause cause = rpc::cause_of(status);
  if (cause == rpc::Cause::kSecurityMismatch || cause == rpc::Cause::kUnauthenticated) {
    report_security_failure(id, status);
  }
  const bool refuses_us = cause == rpc::Cause::kApplication && absl::IsFailedPrecondition(status);
  if (std::exchange(peer.refuses_us, refuses_us) || !refuses_us) return;
  // A misconfigured replica refuses the healthy ones too, so one refusal must not stop a replica.
  const std::size_t refusals = std::ranges::count(peers_, true, &Peer::refuses_us);
  if (2 * refusals >= peers_.size()) return options_.on_failure(status);
  options_.on_notice(absl::StrCat("refused by replica ", id, ": ", status.message()));
}

// The replica carries on, since the fault may be the peer's, and credentials can be corrected while
// it runs.
void Peers::report_security_failure(std::uint64_t id, const absl::Status& status) {
  const std::string notice = absl::StrCat("cannot reach replica ", id, ": ", status.message());
  if (std::exchange(peers_[id - 1].security_notice, notice) != notice) options_.on_notice(notice);
}

}  // namespace apps::smr
