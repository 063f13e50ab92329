// Runs Raft for a replica that has joined, and passes its clients' commands through the log.
#pragma once

#include <absl/status/status.h>
#include <librpc/endpoint.h>

#include <cstdint>
#include <deque>

#include "apps/smr/journal.h"
#include "apps/smr/libraft.h"
#include "apps/smr/methods.h"
#include "apps/smr/peers.h"
#include "apps/smr/raft_io.h"
#include "apps/smr/replica_options.h"
#include "apps/smr/state_machine.h"

namespace apps::smr {

/// The leader has one batch of commands under way, and those that arrive meanwhile form the next.
/// So a batch shares one message and one sync on each replica. A second batch would gain nothing:
/// libraft 0.15 commits only when a majority has the leader's very last entry.
class RaftNode {
 public:
  /// Starts from the state in `journal`. Throws `std::runtime_error` if that is damaged.
  RaftNode(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal, Peers& peers);
  RaftNode(const RaftNode&) = delete;
  RaftNode& operator=(const RaftNode&) = delete;
  ~RaftNode();

  absl::Status receive(std::uint64_t sender, WireMessage message);

  /// The payload must be a valid `Command`.
  void execute(rpc::Request request);

  ReplicaStatus status();

  /// The journal's state, with a new snapshot in place of every entry that has been applied.
  PersistentState copy_state();

 private:
  static RaftNode& of(raft_fsm* fsm) { return *static_cast<RaftNode*>(fsm->data); }

  void bind_state_machine();
  void close();
  void schedule_tick();
  /// Must be called after every call into Raft.
  void advance();
  /// Returns whether it appended anything.
  bool propose();
  void propose_batch();
  void apply(const Command& command);

  rpc::Endpoint& endpoint_;
  const ReplicaOptions& options_;
  Journal& journal_;
  RaftIo io_;
  StateMachine state_;
  raft_fsm fsm_ = {};
  raft raft_ = {};
  struct raft_barrier barrier_ = {};
  struct raft_apply batch_ = {};
  /// Their commands are the next entries to be applied, for as long as this replica leads.
  std::deque<rpc::Request> proposed_;
  /// Requests for the next batch. The setting `max_pending_requests` bounds their number.
  std::deque<rpc::Request> waiting_;
};

}  // namespace apps::smr
