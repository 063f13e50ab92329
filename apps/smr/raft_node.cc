#include "apps/smr/raft_node.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace apps::smr {
namespace {

/// A batch ends once it has this many bytes, which keeps its message and its sync short.
constexpr std::size_t kBatchBytes = 256 << 10;

}  // namespace

RaftNode::RaftNode(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal,
                   Peers& peers)
    : endpoint_(endpoint),
      options_(options),
      journal_(journal),
      io_(endpoint, options, journal, peers) {
  bind_state_machine();
  const std::string& address = options_.cluster[options_.id - 1];
  if (raft_init(&raft_, io_.get(), &fsm_, options_.id, address.c_str()) != 0) {
    throw std::bad_alloc();
  }
  const auto timeout_ms = static_cast<unsigned>(options_.election_timeout.count());
  raft_set_election_timeout(&raft_, timeout_ms);
  raft_set_heartbeat_timeout(&raft_, std::max(timeout_ms / 10, 1U));
  raft_set_install_snapshot_timeout(&raft_, timeout_ms * kSnapshotTimeouts);
  raft_set_snapshot_threshold(&raft_, options_.snapshot_entries);
  raft_set_snapshot_trailing(&raft_, options_.snapshot_entries);
  // Without pre-vote, a replica that was partitioned deposes the leader when it comes back.
  raft_set_pre_vote(&raft_, true);
  if (const int error = raft_start(&raft_)) {
    close();
    throw std::runtime_error(std::string("cannot start from the stored data: ") +
                             raft_strerror(error));
  }
  advance();
  schedule_tick();
}

RaftNode::~RaftNode() { close(); }

void RaftNode::close() {
  raft_close(&raft_, nullptr);
  io_.finish_operations();
}

absl::Status RaftNode::receive(std::uint64_t sender, WireMessage message) {
  absl::Status status = io_.receive(sender, std::move(message));
  advance();
  return status;
}

void RaftNode::execute(rpc::Request request) {
  waiting_.push_back(std::move(request));
  advance();
}

ReplicaStatus RaftNode::status() {
  static_assert(RAFT_UNAVAILABLE == 0 && RAFT_FOLLOWER == 1 && RAFT_LEADER == 3);
  constexpr std::array kRoles = {"stopped", "follower", "candidate", "leader"};
  return {kRoles.at(raft_state(&raft_)), raft_.current_term, raft_last_applied(&raft_)};
}

PersistentState RaftNode::copy_state() {
  const PersistentState& stored = journal_.state();
  const raft_index applied = raft_last_applied(&raft_);
  const auto unapplied = static_cast<std::ptrdiff_t>(stored.last_index() - applied);
  return {stored.metadata,
          {applied, stored.term_at(applied), state_.encode()},
          {stored.log.end() - unapplied, stored.log.end()}};
}

void RaftNode::bind_state_machine() {
  fsm_.version = 1;
  fsm_.data = this;
  fsm_.apply = [](raft_fsm* fsm, const raft_buffer* entry, void** result) -> int {
    Command command;
    if (!FieldCodec::decode(bytes_of(*entry), command)) return RAFT_MALFORMED;
    of(fsm).apply(command);
    *result = nullptr;
    return 0;
  };
  fsm_.snapshot = [](raft_fsm* fsm, raft_buffer** buffers, unsigned* count) {
    RaftNode& self = of(fsm);
    // A snapshot's cost is proportional to the state's size, so a larger state gets fewer of them.
    raft_set_snapshot_threshold(
        &self.raft_, std::max<unsigned>(self.options_.snapshot_entries, self.state_.size()));
    *buffers = raft_new<raft_buffer>();
    **buffers = raft_copy(rpc::as_bytes(self.state_.encode()));
    *count = 1;
    return 0;
  };
  fsm_.restore = [](raft_fsm* fsm, raft_buffer* snapshot) -> int {
    StateMachine restored;
    if (!FieldCodec::decode(bytes_of(*snapshot), restored)) return RAFT_MALFORMED;
    of(fsm).state_ = std::move(restored);
    raft_free(snapshot->base);
    return 0;
  };
}

void RaftNode::schedule_tick() {
  endpoint_.run_after(std::chrono::milliseconds(raft_.heartbeat_timeout), [this] {
    schedule_tick();
    io_.tick();
    advance();
  });
}

void RaftNode::advance() {
  do {
    io_.finish_operations();
  } while (propose());
  journal_.flush();
  for (; !waiting_.empty() && raft_state(&raft_) != RAFT_LEADER; waiting_.pop_front()) {
    waiting_.front().reject(absl::UnavailableError("not the leader"));
  }
  if (raft_state(&raft_) == RAFT_UNAVAILABLE) {
    options_.on_failure(absl::DataLossError(
        "Raft has stopped: this replica's data is damaged, or conflicts with the leader's"));
  }
}

bool RaftNode::propose() {
  if (raft_state(&raft_) != RAFT_LEADER) return false;
  // Entries of earlier terms may be committed only through one of the leader's own.
  if (journal_.state().last_term() != raft_.current_term) {
    if (raft_barrier(&raft_, &barrier_, nullptr) != 0) throw std::bad_alloc();
    return true;
  }
  if (waiting_.empty() || raft_last_applied(&raft_) != raft_last_index(&raft_)) return false;
  propose_batch();
  return true;
}

void RaftNode::propose_batch() {
  std::vector<raft_buffer> entries;
  for (std::size_t bytes = 0; !waiting_.empty() && bytes < kBatchBytes; waiting_.pop_front()) {
    entries.push_back(raft_copy(waiting_.front().payload()));
    bytes += entries.back().len;
    proposed_.push_back(std::move(waiting_.front()));
  }
  // A batch commits as a whole, so an error means that none of it has been applied here. The next
  // leader may still commit it, so its requests cannot be rejected as having had no effect.
  const auto on_decided = [](struct raft_apply* batch, int error, void*) {
    RaftNode& self = *static_cast<RaftNode*>(batch->data);
    if (error == 0) return;
    for (rpc::Request& request : self.proposed_) request.fail(absl::AbortedError("deposed"));
    self.proposed_.clear();
  };
  batch_.data = this;
  // On the leader, this call fails only when memory runs out.
  if (raft_apply(&raft_, &batch_, entries.data(), entries.size(), on_decided) != 0) {
    throw std::bad_alloc();
  }
}

void RaftNode::apply(const Command& command) {
  const std::string* found = state_.apply(command);
  if (proposed_.empty()) return;
  Outcome outcome = found != nullptr ? Outcome(*found) : std::nullopt;
  // The majority that Raft counted includes this replica, whose write may not have finished.
  journal_.after_sync(
      [request = std::move(proposed_.front()), outcome = std::move(outcome)]() mutable {
        rpc::respond(request, kExecute, outcome);
      });
  proposed_.pop_front();
}

}  // namespace apps::smr
