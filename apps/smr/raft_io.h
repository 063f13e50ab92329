// libraft's I/O backend: the network, the clock and storage.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>
#include <librpc/endpoint.h>

#include <deque>
#include <random>

#include "apps/smr/journal.h"
#include "apps/smr/libraft.h"
#include "apps/smr/peers.h"
#include "apps/smr/replica_options.h"

namespace apps::smr {

/// Raft is told at once that each write has finished, and the messages that depend on it wait for
/// the disk instead. To the other replicas that is the same as a blocking write. libraft has no
/// other way to store a term or a vote without blocking, and version 0.15 mishandles elections and
/// snapshots that overlap an unfinished append.
class RaftIo {
 public:
  RaftIo(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal, Peers& peers);
  RaftIo(const RaftIo&) = delete;
  RaftIo& operator=(const RaftIo&) = delete;

  raft_io* get() { return &io_; }

  absl::Status receive(std::uint64_t sender, WireMessage wire);

  /// Call it once a heartbeat.
  void tick() { on_tick_(&io_); }

  /// Raft must not be told that an operation has finished from inside the call that began it. So
  /// this follows every call into Raft, and tells it then, with no wait for another `poll()`.
  void finish_operations();

 private:
  static RaftIo& of(raft_io* io) { return *static_cast<RaftIo*>(io->impl); }

  template <typename... Arguments>
  int finish_later(void (*callback)(Arguments...), Arguments... arguments) {
    finished_.emplace_back([=] { callback(arguments...); });
    return 0;
  }

  void bind_storage();
  void bind_network_and_clock();
  void store_term_and_vote(raft_term term, raft_id vote);
  void send(raft_message message);
  void send_entries(raft_message message);
  raft_configuration make_configuration() const;
  raft_snapshot* copy_snapshot() const;

  rpc::Endpoint& endpoint_;
  const ReplicaOptions& options_;
  Journal& journal_;
  Peers& peers_;
  raft_io io_ = {};
  std::mt19937_64 random_;
  raft_io_tick_cb on_tick_ = nullptr;
  raft_io_recv_cb on_message_ = nullptr;
  /// If Raft accepts the message that it is handling, the log matches the leader's up to here.
  raft_index matched_index_ = 0;
  std::deque<absl::AnyInvocable<void()>> finished_;
};

}  // namespace apps::smr
