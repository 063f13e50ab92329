#include "apps/smr/joiner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>
#include <utility>

#include "apps/smr/state_machine.h"

namespace apps::smr {
namespace {

/// Orders logs by how up to date they are, as Raft does. A replica that has not joined is least.
std::pair<std::uint64_t, std::uint64_t> log_position(const JoinAnswer& answer) {
  return {answer.last_term, answer.last_index};
}

}  // namespace

Joiner::Joiner(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal,
               Peers& peers, absl::AnyInvocable<void()> on_joined)
    : endpoint_(endpoint),
      options_(options),
      journal_(journal),
      peers_(peers),
      on_joined_(std::move(on_joined)),
      started_at_(endpoint.now()) {}

void Joiner::start() {
  if (journal_.metadata().incarnation == 0) {
    journal_.set_metadata({.incarnation = std::mt19937_64(options_.seed)() | 1,
                           .members = std::vector<Member>(options_.cluster.size())});
    journal_.flush();
  }
  journal_.after_sync([this] { ask_all(JoinStep::kSurvey); });
}

void Joiner::fence(const Sender& sender) {
  Metadata metadata = journal_.metadata();
  if (metadata.cluster_id != sender.cluster_id) {
    // The sender will see from the answer that this is another cluster.
    if (metadata.has_joined()) return;
    metadata.cluster_id = sender.cluster_id;
    std::ranges::fill(metadata.members, Member{});
  }
  Member& member = metadata.members[sender.id - 1];
  // A repeated fence must not wait for the disk again, or a slow disk would fail every attempt.
  if (member.incarnation == sender.incarnation && !member.is_founder) return;
  member = {sender.incarnation};
  journal_.set_metadata(std::move(metadata));
  journal_.flush();
}

void Joiner::ask_all(JoinStep step) {
  answers_.clear();
  errors_.clear();
  if (options_.cluster.size() == 1) return form_cluster();
  for (std::uint64_t id = 1; id <= options_.cluster.size(); ++id) {
    if (id == options_.id) continue;
    peers_.ask(id, step, cluster_id_, [this, step, id](absl::StatusOr<JoinAnswer> answer) {
      on_answer(step, id, std::move(answer));
    });
  }
}

void Joiner::on_answer(JoinStep step, std::uint64_t id, absl::StatusOr<JoinAnswer> answer) {
  if (!answer.ok()) {
    errors_[id] = answer.status();
  } else if (answer->state.metadata.members.size() != options_.cluster.size()) {
    errors_[id] = absl::DataLossError("its answer is malformed");
  } else {
    answers_[id] = *std::move(answer);
  }
  if (answers_.size() + errors_.size() == options_.cluster.size() - 1) on_all_answered(step);
}

void Joiner::on_all_answered(JoinStep step) {
  for (const auto& [id, answer] : answers_) {
    const Metadata& peer = answer.state.metadata;
    const Member& self = peer.members[options_.id - 1];
    if (self.is_founder && self.incarnation == journal_.metadata().incarnation) {
      return join_as_founder(peer.cluster_id, peer.members);
    }
  }
  if (!errors_.empty()) {
    const auto& [id, error] = *errors_.begin();
    return retry(absl::StrCat("every other replica must answer first, and replica ", id, " at ",
                              options_.cluster[id - 1], " has not: ", error.message()));
  }
  if (count_peers_with_data() == 0) return form_cluster();

  const std::uint64_t source = most_up_to_date_peer();
  if (step == JoinStep::kSurvey) cluster_id_ = answers_[source].state.metadata.cluster_id;
  if (const std::string obstacle = find_obstacle(); !obstacle.empty()) return retry(obstacle);
  // The survey comes first so that a replica which cannot join leaves its old data usable.
  step == JoinStep::kSurvey ? ask_all(JoinStep::kFence) : copy_from(source);
}

std::string Joiner::find_obstacle() const {
  for (const auto& [id, answer] : answers_) {
    const Metadata& peer = answer.state.metadata;
    if (!peer.has_joined()) continue;
    if (peer.cluster_id != cluster_id_) return "the others hold the data of different clusters";
    for (const auto& [witness_id, witness] : answers_) {
      const Metadata& known = witness.state.metadata;
      if (known.has_joined() && known.cluster_id == cluster_id_ &&
          known.members[id - 1].incarnation != peer.incarnation) {
        return absl::StrCat("replica ", witness_id, " says that the data of replica ", id,
                            " is out of date");
      }
    }
  }
  const std::size_t size = options_.cluster.size();
  const std::size_t without_data = size - count_peers_with_data();
  if (2 * without_data <= size || options_.accepts_data_loss) return "";
  return absl::StrCat(without_data, " of the ", size,
                      " replicas have none, so acknowledged puts may be missing from the rest; ",
                      "bring their data directories back, or give --accept_data_loss");
}

std::size_t Joiner::count_peers_with_data() const {
  return std::ranges::count_if(
      answers_, [](const auto& peer) { return peer.second.state.metadata.has_joined(); });
}

std::uint64_t Joiner::most_up_to_date_peer() const {
  const auto position = [](const auto& peer) { return log_position(peer.second); };
  return std::ranges::max_element(answers_, {}, position)->first;
}

std::vector<Member> Joiner::list_members() const {
  std::vector<Member> members(options_.cluster.size());
  members[options_.id - 1] = {journal_.metadata().incarnation};
  for (const auto& [id, answer] : answers_) members[id - 1] = {answer.state.metadata.incarnation};
  return members;
}

void Joiner::form_cluster() {
  std::vector<Member> members = list_members();
  // Founders that get here at the same time compute the same id.
  std::uint64_t cluster_id = 0;
  for (Member& member : members) {
    member.is_founder = true;
    cluster_id = raft_digest(std::to_string(member.incarnation).c_str(), cluster_id);
  }
  join_as_founder(cluster_id, std::move(members));
}

void Joiner::join_as_founder(std::uint64_t cluster_id, std::vector<Member> members) {
  join({.metadata = {.cluster_id = cluster_id, .members = std::move(members), .term = 1},
        .snapshot = {.index = 1, .term = 1, .data = StateMachine().encode()}});
}

void Joiner::copy_from(std::uint64_t id) {
  peers_.ask(id, JoinStep::kCopy, cluster_id_, [this, id](absl::StatusOr<JoinAnswer> copy) {
    if (!copy.ok()) {
      return retry(absl::StrCat("copying from replica ", id, " failed: ", copy.status().message()));
    }
    Metadata& metadata = copy->state.metadata;
    if (metadata.cluster_id != cluster_id_ || log_position(*copy) < log_position(answers_[id])) {
      return retry(absl::StrCat("replica ", id, " discarded entries before they were copied"));
    }
    for (const auto& [peer, answer] : answers_) {
      metadata.term = std::max(metadata.term, answer.state.metadata.term);
    }
    metadata.vote = options_.id;
    metadata.members = list_members();
    options_.on_notice(
        absl::StrCat("started with no data, and copied the store from replica ", id));
    join(std::move(copy->state));
  });
}

void Joiner::join(PersistentState state) {
  const Metadata& before = journal_.metadata();
  state.metadata.incarnation = before.incarnation;
  // A fence that arrived here may be newer than what the peers reported.
  if (before.cluster_id == state.metadata.cluster_id) {
    for (std::size_t index = 0; index < before.members.size(); ++index) {
      const Member& fenced = before.members[index];
      if (fenced.incarnation != 0) state.metadata.members[index] = fenced;
    }
  }
  journal_.set_metadata(std::move(state.metadata));
  journal_.install(std::move(state.snapshot));
  for (Entry& entry : state.log) journal_.append(std::move(entry));
  journal_.flush();
  on_joined_();
}

void Joiner::retry(const std::string& obstacle) {
  // Replicas that start together wait briefly for each other, which is not worth a message.
  const bool is_overdue = endpoint_.now() - started_at_ > 3 * options_.election_timeout;
  if (is_overdue && std::exchange(reported_obstacle_, obstacle) != obstacle) {
    options_.on_notice("this replica has no data, and cannot take part yet: " + obstacle);
  }
  endpoint_.run_after(options_.election_timeout / 5, [this] { ask_all(JoinStep::kSurvey); });
}

}  // namespace apps::smr
