// Raft's messages as they travel between replicas.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "apps/smr/libraft.h"

namespace apps::smr {

struct WireEntry {
  std::uint64_t term = 0;
  std::uint16_t type = 0;
  std::string_view data;

  static auto fields(auto& self) { return std::tie(self.term, self.type, self.data); }
};

struct WireMessage {
  std::uint16_t type = 0;
  /// The message's numbers and flags, in the order of the fields of libraft's struct.
  std::vector<std::uint64_t> numbers = {};
  std::vector<WireEntry> entries = {};
  std::string_view snapshot = {};

  static auto fields(auto& self) {
    return std::tie(self.type, self.numbers, self.entries, self.snapshot);
  }
};

/// Copies the entries into one allocation, which Raft must then own. Null if there are none.
raft_entry* copy_entries(std::span<const WireEntry> entries);

/// Makes an AppendEntries begin no earlier than the receiver's snapshot, which ends at `index`.
/// What a snapshot includes is committed, so it matches the leader's log. But libraft rejects what
/// it has no entry to compare with, and the leader would then step back by one entry a heartbeat.
void skip_entries_through(WireMessage& wire, std::uint64_t index, std::uint64_t term);

/// The result points into the entries or snapshot of `message`.
WireMessage to_wire(const raft_message& message);

/// Returns nothing for a malformed message. The result holds copies that Raft must then own. The
/// caller fills in the sender, and a snapshot's configuration.
std::optional<raft_message> from_wire(const WireMessage& wire);

}  // namespace apps::smr
