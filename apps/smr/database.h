// A replica's persistent state in SQLite.
#pragma once

#include <cstdint>
#include <filesystem>

#include "apps/smr/persistent_state.h"
#include "apps/smr/replica_options.h"
#include "apps/smr/sqlite.h"

namespace apps::smr {

/// Its methods block, and throw `std::runtime_error` on failure. One thread at a time may use it.
class Database {
 public:
  /// The format version covers the tables, and the encodings of `Command` and `StateMachine` within
  /// them.
  static constexpr std::uint64_t kFormatVersion = 1;

  /// Opens or creates the database in `directory`, and locks it until destroyed. Refuses a
  /// database that has another replica id, list of members or format.
  Database(const std::filesystem::path& directory, const ReplicaOptions& options);

  PersistentState load();

  /// Writes one transaction, which is durable when this returns.
  void write(const Update& update);

 private:
  void create_tables(const ReplicaOptions& options);
  void check_owner(const ReplicaOptions& options);
  void write_metadata(const Metadata& metadata);
  void write_snapshot(const Snapshot& snapshot);

  const std::size_t member_count_;
  sqlite::Connection connection_;
};

}  // namespace apps::smr
