// The journal and its SQLite database, on a real file system.
#include "apps/smr/database.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "apps/common/field_codec.h"
#include "apps/smr/journal.h"
#include "tests/support/catch.h"

namespace apps::smr {
namespace {

using rpc::test::has_text;

class Scratch {
 public:
  Scratch() { REQUIRE(mkdtemp(root_.data()) != nullptr); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  std::filesystem::path directory() const { return root_ + "/missing/parent"; }
  std::filesystem::path file() const { return directory() / "replica.db"; }
  Database open() const { return {directory(), options}; }

  ReplicaOptions options{.cluster = {"a:1", "b:2"}, .id = 1};

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "rpc-smr-XXXXXX";
};

/// Finishes a write only when told to, so that changes can overlap it.
class ManualDisk : public Disk {
 public:
  explicit ManualDisk(Database database) : database_(std::move(database)) {}

  PersistentState load() override { return database_.load(); }

  void write(Update update, absl::AnyInvocable<void()> on_synced) override {
    database_.write(update);
    on_synced_ = std::move(on_synced);
  }

  /// Returns whether there was one.
  bool finish_write() {
    if (!on_synced_) return false;
    std::exchange(on_synced_, nullptr)();
    return true;
  }

 private:
  Database database_;
  absl::AnyInvocable<void()> on_synced_;
};

std::string encode(const PersistentState& state) {
  std::string bytes(FieldCodec::size(state), '\0');
  FieldCodec::encode(state, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void change_at_random(Journal& journal, std::mt19937_64& random) {
  const PersistentState& state = journal.state();
  const std::uint64_t index = state.snapshot.index + 1 + random() % (state.log.size() + 1);
  const std::string data = std::string(random() % 3, '\0') + std::to_string(random());
  switch (random() % 12) {
    case 0:
      return journal.set_metadata(
          {random(), random(), {{random(), true}, {random(), false}}, random(), random()});
    case 1:
      return journal.truncate(index);
    case 2:
      return journal.compact({index, random(), data});
    case 3:
      return journal.install({index + random() % 3, random(), data});
    default:
      return journal.append({random(), static_cast<std::uint16_t>(random()), data});
  }
}

}  // namespace

TEST_CASE("The database holds what the journal held, however the changes were batched") {
  const Scratch scratch;
  std::mt19937_64 random(1);
  std::string expected = encode({});
  for (int restart = 0; restart < 15; ++restart) {
    const auto disk = std::make_shared<ManualDisk>(scratch.open());
    Journal journal(disk);
    REQUIRE(encode(journal.state()) == expected);
    for (int change = 0; change < 20; ++change) {
      change_at_random(journal, random);
      if (random() % 2 == 0) journal.flush();
      if (random() % 4 == 0) disk->finish_write();
    }
    bool is_synced = false;
    journal.after_sync([&] { is_synced = true; });
    journal.flush();
    while (!is_synced) REQUIRE(disk->finish_write());
    expected = encode(journal.state());
  }
}

TEST_CASE("A snapshot of several rows comes back whole") {
  const Scratch scratch;
  std::string data;
  while (data.size() < 2'500'000) data += std::to_string(data.size());
  scratch.open().write({.snapshot = Snapshot{7, 2, data}, .first_index = 8});
  CHECK((scratch.open().load().snapshot.data == data));
}

TEST_CASE("A database that is not this replica's to use is refused") {
  Scratch scratch;
  scratch.open().write({.first_index = 1, .entries = {{1, 1, "a"}, {1, 1, "b"}}});
  const auto alter = [&](const char* sql) { sqlite::Connection(scratch.file()).execute(sql); };
  const auto check_refusal = [&](const char* text) {
    CHECK_THROWS_WITH(scratch.open().load(), has_text(scratch.file().string()) && has_text(text));
  };
  SECTION("in use") {
    const Database first = scratch.open();
    check_refusal("another process is using it");
  }
  SECTION("another replica's") {
    scratch.options.id = 2;
    check_refusal("belongs to --id 1 of --cluster a:1,b:2");
  }
  SECTION("another cluster's") {
    scratch.options.cluster[1] = "c:3";
    check_refusal("belongs to --id 1 of --cluster a:1,b:2");
  }
  SECTION("a later format") {
    alter("PRAGMA user_version = 2");
    check_refusal("format version 2");
  }
  SECTION("another program's") {
    alter("PRAGMA application_id = 0");
    check_refusal("not a database of rpc-smr");
  }
  SECTION("a gap in the log") {
    alter("DELETE FROM log WHERE log_index = 1");
    check_refusal("lacks entry 1");
  }
  SECTION("no database at all") {
    std::ofstream(scratch.file()) << std::string(5000, 'x');
    check_refusal("not a database");
  }
}

}  // namespace apps::smr
