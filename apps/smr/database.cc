#include "apps/smr/database.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <string>
#include <string_view>

#include "apps/smr/data_directory.h"

namespace apps::smr {
namespace {

/// "rsmr", in the file's header.
constexpr std::uint64_t kApplicationId = 0x72736d72;

/// SQLite limits a row to a gigabyte, and copies it whole, so a snapshot is stored in parts.
constexpr std::size_t kSnapshotPartBytes = 1 << 20;

constexpr const char* kTables = R"(
  CREATE TABLE replica (
    id INTEGER NOT NULL, cluster BLOB NOT NULL,
    incarnation INTEGER DEFAULT 0, cluster_id INTEGER DEFAULT 0,
    term INTEGER DEFAULT 0, vote INTEGER DEFAULT 0,
    snapshot_index INTEGER DEFAULT 0, snapshot_term INTEGER DEFAULT 0);
  CREATE TABLE members (id INTEGER PRIMARY KEY, incarnation INTEGER, is_founder INTEGER);
  CREATE TABLE snapshot (start INTEGER PRIMARY KEY, data BLOB);
  CREATE TABLE log (log_index INTEGER PRIMARY KEY, term INTEGER, type INTEGER, data BLOB);
)";

std::filesystem::path file_in(const std::filesystem::path& directory) {
  create_data_directory(directory);
  // SQLite would take a relative path that begins with "file:" for a URI.
  return std::filesystem::absolute(directory / "replica.db");
}

std::uint64_t read_number(sqlite::Connection& connection, const char* sql) {
  sqlite::Statement query(connection, sql);
  return query.next_row() ? query.number(0) : 0;
}

}  // namespace

Database::Database(const std::filesystem::path& directory, const ReplicaOptions& options)
    : member_count_(options.cluster.size()), connection_(file_in(directory)) {
  // In this locking mode, the first transaction's lock is kept until the connection closes.
  connection_.execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL");
  connection_.execute("BEGIN EXCLUSIVE");
  if (read_number(connection_, "SELECT count(*) FROM sqlite_master") == 0) create_tables(options);
  check_owner(options);
  connection_.execute("COMMIT");
  // With a write-ahead log a commit takes one sync. Debian's default would also overwrite every
  // deleted entry with zeros.
  connection_.execute("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF");
}

void Database::create_tables(const ReplicaOptions& options) {
  connection_.execute(absl::StrCat(kTables, "PRAGMA application_id = ", kApplicationId,
                                   "; PRAGMA user_version = ", kFormatVersion));
  sqlite::Statement(connection_, "INSERT INTO replica (id, cluster) VALUES (?, ?)")
      .run(options.id, absl::StrJoin(options.cluster, ","));
}

void Database::check_owner(const ReplicaOptions& options) {
  if (read_number(connection_, "PRAGMA application_id") != kApplicationId) {
    connection_.fail("it is not a database of rpc-smr");
  }
  const std::uint64_t version = read_number(connection_, "PRAGMA user_version");
  if (version != kFormatVersion) {
    connection_.fail(absl::StrCat("it has format version ", version,
                                  ", and this rpc-smr reads only version ", kFormatVersion));
  }
  sqlite::Statement owner(connection_, "SELECT id, cluster FROM replica");
  if (!owner.next_row()) connection_.fail("it is damaged: it names no replica");
  if (owner.number(0) != options.id || owner.bytes(1) != absl::StrJoin(options.cluster, ",")) {
    connection_.fail(absl::StrCat("it belongs to --id ", owner.number(0), " of --cluster ",
                                  std::string(owner.bytes(1)),
                                  "; give those, or another --data_dir"));
  }
}

PersistentState Database::load() {
  PersistentState state;
  sqlite::Statement replica(
      connection_,
      "SELECT incarnation, cluster_id, term, vote, snapshot_index, snapshot_term FROM replica");
  while (replica.next_row()) {
    state.metadata = {.incarnation = replica.number(0),
                      .cluster_id = replica.number(1),
                      .term = replica.number(2),
                      .vote = replica.number(3)};
    state.snapshot = {.index = replica.number(4), .term = replica.number(5)};
  }

  sqlite::Statement members(connection_, "SELECT incarnation, is_founder FROM members ORDER BY id");
  while (members.next_row()) {
    state.metadata.members.push_back({members.number(0), members.number(1) != 0});
  }
  if (state.metadata.incarnation != 0 && state.metadata.members.size() != member_count_) {
    connection_.fail("it is damaged: it lacks a member");
  }

  sqlite::Statement parts(connection_, "SELECT data FROM snapshot ORDER BY start");
  while (parts.next_row()) state.snapshot.data += parts.bytes(0);

  sqlite::Statement log(connection_, "SELECT log_index, term, type, data FROM log ORDER BY 1");
  while (log.next_row()) {
    if (log.number(0) != state.last_index() + 1) {
      connection_.fail(absl::StrCat("it is damaged: it lacks entry ", state.last_index() + 1));
    }
    state.log.push_back(
        {log.number(1), static_cast<std::uint16_t>(log.number(2)), std::string(log.bytes(3))});
  }
  return state;
}

void Database::write(const Update& update) {
  connection_.execute("BEGIN");
  if (update.metadata) write_metadata(*update.metadata);
  if (update.snapshot) write_snapshot(*update.snapshot);
  sqlite::Statement(connection_, "DELETE FROM log WHERE log_index >= ?").run(update.first_index);
  sqlite::Statement insert(connection_, "INSERT INTO log VALUES (?, ?, ?, ?)");
  for (std::uint64_t index = update.first_index; const Entry& entry : update.entries) {
    insert.run(index++, entry.term, entry.type, entry.data);
  }
  connection_.execute("COMMIT");
}

void Database::write_metadata(const Metadata& metadata) {
  sqlite::Statement(connection_,
                    "UPDATE replica SET incarnation = ?, cluster_id = ?, term = ?, vote = ?")
      .run(metadata.incarnation, metadata.cluster_id, metadata.term, metadata.vote);
  sqlite::Statement replace(connection_, "REPLACE INTO members VALUES (?, ?, ?)");
  for (std::uint64_t id = 0; const Member& member : metadata.members) {
    replace.run(++id, member.incarnation, member.is_founder);
  }
}

void Database::write_snapshot(const Snapshot& snapshot) {
  sqlite::Statement(connection_, "UPDATE replica SET snapshot_index = ?, snapshot_term = ?")
      .run(snapshot.index, snapshot.term);
  sqlite::Statement(connection_, "DELETE FROM log WHERE log_index <= ?").run(snapshot.index);
  connection_.execute("DELETE FROM snapshot");
  sqlite::Statement insert(connection_, "INSERT INTO snapshot VALUES (?, ?)");
  for (std::size_t start = 0; start < snapshot.data.size(); start += kSnapshotPartBytes) {
    insert.run(start, std::string_view(snapshot.data).substr(start, kSnapshotPartBytes));
  }
}

}  // namespace apps::smr
