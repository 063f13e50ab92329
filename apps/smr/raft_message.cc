#include "apps/smr/raft_message.h"

#include <algorithm>
#include <span>
#include <type_traits>

namespace apps::smr {
namespace {

/// Passes the numbers of `message` to `visit`, and returns its answer. False for an unknown type.
template <typename Message, typename Visit>
bool visit_numbers(Message& message, Visit visit) {
  switch (message.type) {
    case RAFT_IO_APPEND_ENTRIES: {
      auto& body = message.append_entries;
      return visit(body.term, body.prev_log_index, body.prev_log_term, body.leader_commit);
    }
    case RAFT_IO_APPEND_ENTRIES_RESULT: {
      auto& body = message.append_entries_result;
      return visit(body.term, body.rejected, body.last_log_index);
    }
    case RAFT_IO_REQUEST_VOTE: {
      auto& body = message.request_vote;
      return visit(body.term, body.candidate_id, body.last_log_index, body.last_log_term,
                   body.disrupt_leader, body.pre_vote);
    }
    case RAFT_IO_REQUEST_VOTE_RESULT: {
      auto& body = message.request_vote_result;
      return visit(body.term, body.vote_granted, body.pre_vote);
    }
    case RAFT_IO_INSTALL_SNAPSHOT: {
      auto& body = message.install_snapshot;
      return visit(body.term, body.last_index, body.last_term, body.conf_index);
    }
    default:
      // TimeoutNow is only for transfers of leadership, which nothing asks for.
      return false;
  }
}

/// Where a result has a version, libraft tells a pre-vote from a vote only from version 2 on.
void set_version([[maybe_unused]] auto& result) {
  if constexpr (requires { result.version; }) result.version = 2;
}

}  // namespace

raft_entry* copy_entries(std::span<const WireEntry> entries) {
  if (entries.empty()) return nullptr;
  std::size_t total = 0;
  for (const WireEntry& entry : entries) total += entry.data.size();
  auto* const copies = raft_new<raft_entry>(entries.size());
  char* const batch = raft_new<char>(total);
  char* next = batch;
  for (raft_entry* copy = copies; const WireEntry& entry : entries) {
    copy->term = entry.term;
    copy->type = entry.type;
    copy->buf = {next, entry.data.size()};
    copy->batch = batch;
    next = std::copy(entry.data.begin(), entry.data.end(), next);
    ++copy;
  }
  return copies;
}

void skip_entries_through(WireMessage& wire, std::uint64_t index, std::uint64_t term) {
  if (wire.type != RAFT_IO_APPEND_ENTRIES || wire.numbers.size() < 3) return;
  std::uint64_t& previous_index = wire.numbers[1];
  std::uint64_t& previous_term = wire.numbers[2];
  if (previous_index >= index) return;
  const auto count = static_cast<std::ptrdiff_t>(
      std::min<std::uint64_t>(index - previous_index, wire.entries.size()));
  wire.entries.erase(wire.entries.begin(), wire.entries.begin() + count);
  previous_index = index;
  previous_term = term;
}

WireMessage to_wire(const raft_message& message) {
  WireMessage wire{.type = static_cast<std::uint16_t>(message.type)};
  visit_numbers(message, [&wire](const auto&... number) {
    wire.numbers = {static_cast<std::uint64_t>(number)...};
    return true;
  });
  if (message.type == RAFT_IO_APPEND_ENTRIES) {
    const raft_append_entries& body = message.append_entries;
    for (const raft_entry& entry : std::span(body.entries, body.n_entries)) {
      wire.entries.push_back({entry.term, entry.type, rpc::as_text(bytes_of(entry.buf))});
    }
  } else if (message.type == RAFT_IO_INSTALL_SNAPSHOT) {
    wire.snapshot = rpc::as_text(bytes_of(message.install_snapshot.data));
  }
  return wire;
}

std::optional<raft_message> from_wire(const WireMessage& wire) {
  raft_message message{};
  message.type = wire.type;
  const bool is_valid = visit_numbers(message, [&wire]<typename... Numbers>(Numbers&... number) {
    if (wire.numbers.size() != sizeof...(number)) return false;
    auto next = wire.numbers.begin();
    ((number = static_cast<Numbers>(*next++)), ...);
    return true;
  });
  if (!is_valid) return std::nullopt;
  if (message.type == RAFT_IO_REQUEST_VOTE_RESULT) {
    set_version(message.request_vote_result);
  } else if (message.type == RAFT_IO_APPEND_ENTRIES) {
    message.append_entries.entries = copy_entries(wire.entries);
    message.append_entries.n_entries = wire.entries.size();
  } else if (message.type == RAFT_IO_INSTALL_SNAPSHOT) {
    message.install_snapshot.data = raft_copy(rpc::as_bytes(wire.snapshot));
  }
  return message;
}

}  // namespace apps::smr
