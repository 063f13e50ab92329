// What a replica must remember across a restart.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace apps::smr {

/// What one replica knows of another.
struct Member {
  /// Messages from that replica are accepted only from this incarnation. Zero if it is unknown.
  std::uint64_t incarnation = 0;
  /// Set if the cluster was formed with this incarnation, which then has no lost votes or entries.
  bool is_founder = false;

  static auto fields(auto& self) { return std::tie(self.incarnation, self.is_founder); }
};

struct Metadata {
  /// Drawn at random whenever the replica starts without data, and never zero after that.
  std::uint64_t incarnation = 0;
  /// Distinguishes clusters that were formed on the same addresses.
  std::uint64_t cluster_id = 0;
  /// One for each replica, in the order of the list of replicas.
  std::vector<Member> members = {};
  /// Zero until the replica has joined.
  std::uint64_t term = 0;
  std::uint64_t vote = 0;

  bool has_joined() const { return term != 0; }

  static auto fields(auto& self) {
    return std::tie(self.incarnation, self.cluster_id, self.members, self.term, self.vote);
  }
};

struct Snapshot {
  /// The index and term of the last entry that the snapshot includes.
  std::uint64_t index = 0;
  std::uint64_t term = 0;
  std::string data = {};

  static auto fields(auto& self) { return std::tie(self.index, self.term, self.data); }
};

struct Entry {
  std::uint64_t term = 0;
  std::uint16_t type = 0;
  std::string data = {};

  static auto fields(auto& self) { return std::tie(self.term, self.type, self.data); }
};

struct PersistentState {
  Metadata metadata = {};
  Snapshot snapshot = {};
  /// The entries that follow the snapshot.
  std::deque<Entry> log = {};

  std::uint64_t last_index() const { return snapshot.index + log.size(); }
  std::uint64_t last_term() const { return term_at(last_index()); }

  /// `index` must lie between the snapshot's index and the last entry's.
  std::uint64_t term_at(std::uint64_t index) const {
    return index == snapshot.index ? snapshot.term : log.at(index - snapshot.index - 1).term;
  }

  static auto fields(auto& self) { return std::tie(self.metadata, self.snapshot, self.log); }
};

/// The difference between two states. An unset member has not changed.
struct Update {
  std::optional<Metadata> metadata = {};
  /// A new snapshot replaces the entries that it includes.
  std::optional<Snapshot> snapshot = {};
  /// `entries` replace the log from this index on.
  std::uint64_t first_index = 0;
  std::vector<Entry> entries = {};
};

}  // namespace apps::smr
