#include "apps/smr/raft_io.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace apps::smr {
namespace {

/// A message ends once its entries have this many bytes. That fits a batch, and is far below the
/// default `max_message_bytes`.
constexpr std::size_t kAppendBytes = 1 << 20;

}  // namespace

RaftIo::RaftIo(rpc::Endpoint& endpoint, const ReplicaOptions& options, Journal& journal,
               Peers& peers)
    : endpoint_(endpoint),
      options_(options),
      journal_(journal),
      peers_(peers),
      random_(options.seed) {
  io_.version = 1;
  io_.impl = this;
  io_.init = [](raft_io*, raft_id, const char*) { return 0; };
  io_.close = [](raft_io* io, raft_io_close_cb on_closed) { of(io).finish_later(on_closed, io); };
  bind_storage();
  bind_network_and_clock();
}

void RaftIo::bind_storage() {
  io_.load = [](raft_io* io, raft_term* term, raft_id* vote, raft_snapshot** snapshot,
                raft_index* start, raft_entry** entries, std::size_t* count) {
    const PersistentState& state = of(io).journal_.state();
    std::vector<WireEntry> log;
    log.reserve(state.log.size());
    for (const Entry& entry : state.log) log.push_back({entry.term, entry.type, entry.data});
    *term = state.metadata.term;
    *vote = state.metadata.vote;
    *snapshot = of(io).copy_snapshot();
    *start = state.snapshot.index + 1;
    *entries = copy_entries(log);
    *count = log.size();
    return 0;
  };
  io_.set_term = [](raft_io* io, raft_term term) {
    of(io).store_term_and_vote(term, 0);
    return 0;
  };
  io_.set_vote = [](raft_io* io, raft_id vote) {
    of(io).store_term_and_vote(of(io).journal_.metadata().term, vote);
    return 0;
  };
  io_.truncate = [](raft_io* io, raft_index index) {
    of(io).journal_.truncate(index);
    return 0;
  };
  io_.append = [](raft_io* io, raft_io_append* request, const raft_entry* entries, unsigned count,
                  raft_io_append_cb on_done) {
    for (const raft_entry& entry : std::span(entries, count)) {
      of(io).journal_.append(
          {entry.term, entry.type, std::string(rpc::as_text(bytes_of(entry.buf)))});
    }
    return of(io).finish_later(on_done, request, 0);
  };
  io_.snapshot_put = [](raft_io* io, unsigned trailing_entries, raft_io_snapshot_put* request,
                        const raft_snapshot* snapshot, raft_io_snapshot_put_cb on_done) {
    Snapshot copy{snapshot->index, snapshot->term,
                  std::string(rpc::as_text(bytes_of(snapshot->bufs[0])))};
    // libraft passes this value only for a snapshot that came from the leader.
    if (trailing_entries == 0) {
      of(io).journal_.install(std::move(copy));
    } else {
      of(io).journal_.compact(std::move(copy));
    }
    return of(io).finish_later(on_done, request, 0);
  };
  io_.snapshot_get = [](raft_io* io, raft_io_snapshot_get* request,
                        raft_io_snapshot_get_cb on_done) {
    return of(io).finish_later(on_done, request, of(io).copy_snapshot(), 0);
  };
}

void RaftIo::bind_network_and_clock() {
  io_.start = [](raft_io* io, unsigned, raft_io_tick_cb on_tick, raft_io_recv_cb on_message) {
    of(io).on_tick_ = on_tick;
    of(io).on_message_ = on_message;
    return 0;
  };
  io_.send = [](raft_io* io, raft_io_send* request, const raft_message* message,
                raft_io_send_cb on_done) {
    of(io).send(*message);
    if (on_done == nullptr) return 0;
    // On an error, Raft sends that follower one message a heartbeat, and not one for each batch.
    const bool is_reachable = of(io).peers_.is_reachable(message->server_id);
    return of(io).finish_later(on_done, request, is_reachable ? 0 : RAFT_NOCONNECTION);
  };
  io_.time = [](raft_io* io) -> raft_time {
    return of(io).endpoint_.now().time_since_epoch() / std::chrono::milliseconds(1);
  };
  io_.random = [](raft_io* io, int least, int most) {
    return std::uniform_int_distribution(least, most)(of(io).random_);
  };
}

void RaftIo::store_term_and_vote(raft_term term, raft_id vote) {
  Metadata metadata = journal_.metadata();
  metadata.term = term;
  metadata.vote = vote;
  journal_.set_metadata(std::move(metadata));
}

void RaftIo::send(raft_message message) {
  if (message.type == RAFT_IO_APPEND_ENTRIES) return send_entries(message);
  if (message.type == RAFT_IO_APPEND_ENTRIES_RESULT) {
    // libraft acknowledges its whole log, even a tail from an earlier leader that the message did
    // not reach. The leader would count that as a copy of its own entries.
    raft_append_entries_result& result = message.append_entries_result;
    if (result.rejected == 0) {
      result.last_log_index = std::min(result.last_log_index, matched_index_);
    }
  }
  WireMessage wire = to_wire(message);
  std::string snapshot(wire.snapshot);
  journal_.after_sync([this, id = message.server_id, wire = std::move(wire),
                       snapshot = std::move(snapshot)]() mutable {
    wire.snapshot = snapshot;
    peers_.send(id, std::move(wire));
  });
}

void RaftIo::send_entries(raft_message message) {
  raft_append_entries& append = message.append_entries;
  // libraft offers all that the follower lacks, at every heartbeat. It sends the rest again when it
  // finds that only some arrived.
  const std::size_t limit = peers_.is_reachable(message.server_id) ? kAppendBytes : 0;
  unsigned count = 0;
  for (std::size_t bytes = 0; count < append.n_entries && bytes < limit; ++count) {
    bytes += append.entries[count].buf.len;
  }
  append.n_entries = count;
  // Entries leave while the leader is still writing them, so that the two syncs overlap. Raft has
  // already counted the leader's copy, so a commit is not announced before that copy exists.
  append.leader_commit = std::min<raft_index>(
      {append.leader_commit, append.prev_log_index + count, journal_.synced_index()});
  peers_.send(message.server_id, to_wire(message));
}

absl::Status RaftIo::receive(std::uint64_t sender, WireMessage wire) {
  const Snapshot& snapshot = journal_.state().snapshot;
  skip_entries_through(wire, snapshot.index, snapshot.term);
  std::optional<raft_message> message = from_wire(wire);
  if (!message) return absl::InvalidArgumentError("this is not a message of Raft");
  message->server_id = sender;
  message->server_address = options_.cluster[sender - 1].c_str();
  if (message->type == RAFT_IO_APPEND_ENTRIES) {
    matched_index_ = message->append_entries.prev_log_index + message->append_entries.n_entries;
  } else if (message->type == RAFT_IO_INSTALL_SNAPSHOT) {
    matched_index_ = message->install_snapshot.last_index;
    message->install_snapshot.conf = make_configuration();
  }
  on_message_(&io_, &*message);
  return absl::OkStatus();
}

void RaftIo::finish_operations() {
  while (!finished_.empty()) {
    absl::AnyInvocable<void()> tell_raft = std::move(finished_.front());
    finished_.pop_front();
    tell_raft();
  }
}

raft_configuration RaftIo::make_configuration() const {
  raft_configuration members;
  raft_configuration_init(&members);
  for (raft_id id = 0; const std::string& address : options_.cluster) {
    // This cannot fail on a duplicate, because the addresses have already been checked.
    if (raft_configuration_add(&members, ++id, address.c_str(), RAFT_VOTER) != 0) {
      throw std::bad_alloc();
    }
  }
  return members;
}

raft_snapshot* RaftIo::copy_snapshot() const {
  const Snapshot& snapshot = journal_.state().snapshot;
  auto* copy = raft_new<raft_snapshot>();
  copy->index = snapshot.index;
  copy->term = snapshot.term;
  copy->configuration = make_configuration();
  copy->configuration_index = 1;
  copy->bufs = raft_new<raft_buffer>();
  copy->bufs[0] = raft_copy(rpc::as_bytes(snapshot.data));
  copy->n_bufs = 1;
  return copy;
}

}  // namespace apps::smr
