// Replication, and what must be on disk before it is acknowledged.
#include "tests/apps/smr/cluster.h"

#include <algorithm>
#include <string>
#include <vector>

#include "apps/smr/state_machine.h"

namespace apps::smr {

TEST_CASE("A replica that fell behind the log catches up from a snapshot") {
  Cluster cluster;
  Client client = cluster.make_client();
  const std::size_t leader = cluster.leader();
  const std::size_t laggard = (leader + 1) % 3;
  cluster.cut_off(laggard);
  const auto put = [&](int key) {
    REQUIRE_OK(
        rpc::run_task(cluster.endpoint, client.put(std::to_string(key), std::string(key, 'v'))));
  };
  for (int key = 0; key < 300; ++key) put(key);
  cluster.network.run_for(200ms);
  REQUIRE(cluster.status(laggard).last_applied < 10);

  // With the third cut off from the last put, only the laggard can succeed the leader.
  cluster.cut_off(laggard, false);
  cluster.cut_off((leader + 2) % 3);
  put(300);
  cluster.hosts[leader]->crash();
  cluster.cut_off((leader + 2) % 3, false);
  REQUIRE(cluster.leader() == laggard);
  for (int key = 0; key <= 300; ++key) {
    const auto value = must(rpc::run_task(cluster.endpoint, client.get(std::to_string(key))));
    REQUIRE((value == std::string(key, 'v')));
  }
}

TEST_CASE("A replica that missed more entries than fit in a message catches up") {
  Cluster cluster({.snapshot_entries = 1000});
  REQUIRE_OK(cluster.put("key", ""));
  const std::size_t leader = cluster.leader();
  const std::size_t laggard = (leader + 1) % 3;
  cluster.network.run_for(50ms);
  cluster.kill(laggard);
  for (int put = 0; put < 200; ++put) REQUIRE_OK(cluster.put("key", std::string(16'000, 'v')));
  cluster.restart(laggard);
  cluster.network.run_for(500ms);
  CHECK(cluster.status(laggard).last_applied == cluster.status(leader).last_applied);
}

TEST_CASE("A client that knows one follower finds the leader") {
  Cluster cluster;
  const std::size_t follower = (cluster.leader() + 1) % 3;
  cluster.network.run_for(50ms);
  Client client(cluster.endpoint, {.cluster = {cluster.addresses[follower]}});
  REQUIRE_OK(rpc::run_task(cluster.endpoint, client.put("key", "")));
  CHECK(must(rpc::run_task(cluster.endpoint, client.get("key"))) == "");
  CHECK_FALSE(must(rpc::run_task(cluster.endpoint, client.get("other"))).has_value());
  CHECK(absl::IsOutOfRange(
      rpc::run_task(cluster.endpoint, client.put("key", std::string(20'000, 'v')))));
}

TEST_CASE("A follower rejects a command, but a deposed leader does not say that it had no effect") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "old"));
  const std::size_t leader = cluster.leader();
  const auto put_at = [&](std::size_t index) {
    return rpc::call_and_wait(cluster.endpoint.connect(cluster.addresses[index]), kExecute,
                              {"new", "key", 1, 1});
  };
  CHECK(put_at((leader + 1) % 3).execution() == rpc::Execution::kNotExecuted);
  cluster.cut_off(leader);
  const rpc::Reply<Outcome> reply = put_at(leader);
  CHECK(absl::IsAborted(reply.status()));
  CHECK(reply.execution() != rpc::Execution::kNotExecuted);
}

TEST_CASE("A client does not wait for a silent leader to be given up") {
  Cluster cluster;
  Client client = cluster.make_client(500ms);
  cluster.leader();
  REQUIRE_OK(rpc::run_task(cluster.endpoint, client.put("key", "old")));
  cluster.kill(cluster.leader());
  REQUIRE_OK(rpc::run_task(cluster.endpoint, client.put("key", "new")));
}

TEST_CASE("Every replica can be killed at once, and restart from its snapshot and log") {
  Cluster cluster({.size = GENERATE(1U, 3U)});
  for (int key = 0; key < 50; ++key) REQUIRE_OK(cluster.put(std::to_string(key), "kept"));
  for (std::size_t index = 0; index < cluster.hosts.size(); ++index) {
    REQUIRE(cluster.disks[index]->contents.snapshot.index > 32);
    cluster.restart(index);
  }
  for (int key = 0; key < 50; ++key) REQUIRE(cluster.get(std::to_string(key)) == "kept");
}

TEST_CASE("A put is not acknowledged before a majority has synced it") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "old"));
  const std::size_t leader = cluster.leader();
  cluster.kill((leader + 1) % 3);
  cluster.disks[(leader + GENERATE(0, 2)) % 3]->least_sync_time = 1h;
  CHECK_FALSE(cluster.put("key", "new", 500ms).ok());
}

TEST_CASE("A commit is not announced before the leader has synced it") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "old"));
  const std::size_t leader = cluster.leader();
  const std::uint64_t synced = cluster.status(leader).last_applied;
  cluster.kill((leader + 1) % 3);
  cluster.disks[leader]->least_sync_time = 1h;
  REQUIRE_FALSE(cluster.put("key", "new", 200ms).ok());
  CHECK(cluster.status((leader + 2) % 3).last_applied == synced);
}

TEST_CASE("A vote does not count before it is synced") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  const std::size_t leader = cluster.leader();
  cluster.network.run_for(50ms);
  cluster.kill(leader);
  cluster.disks[(leader + 1) % 3]->least_sync_time = 1h;
  CHECK_THROWS_WITH(cluster.leader(), "no leader was elected");
}

TEST_CASE("A leader's term and its voters' votes are on their disks") {
  Cluster cluster;
  const std::size_t leader = cluster.leader();
  const std::uint64_t term = cluster.status(leader).term;
  const auto has_voted = [&](const auto& disk) {
    return disk->contents.metadata.term == term && disk->contents.metadata.vote == leader + 1;
  };
  CHECK(std::ranges::count_if(cluster.disks, has_voted) >= 2);
}

TEST_CASE("A new leader commits earlier entries through one of its own term") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  cluster.kill(cluster.leader());
  const std::size_t leader = cluster.leader();
  cluster.network.run_for(50ms);
  const PersistentState& stored = cluster.disks[leader]->contents;
  CHECK(stored.last_term() == cluster.status(leader).term);
  CHECK(stored.last_index() == cluster.status(leader).last_applied);
}

TEST_CASE("Concurrent puts share a sync") {
  Cluster cluster;
  Client client = cluster.make_client();
  REQUIRE_OK(rpc::run_task(cluster.endpoint, client.put("key", "")));
  for (const auto& disk : cluster.disks) disk->writes = 0;
  std::vector<rpc::Task<absl::Status>> puts;
  while (puts.size() < 100) puts.push_back(client.put(std::to_string(puts.size()), ""));
  for (auto& put : puts) {
    const absl::Status status = rpc::run_task(cluster.endpoint, std::move(put));
    REQUIRE_OK(status);
  }
  for (const auto& disk : cluster.disks) CHECK(disk->writes < 25);
}

TEST_CASE("A repeated put does not undo a later one") {
  StateMachine state;
  const Command first{"first", "key", 1, 1};
  state.apply(first);
  state.apply({"second", "key", 2, 1});
  for (std::uint64_t writer = 3; writer < 150'000; ++writer) state.apply({"", "other", writer, 1});
  state.apply(first);
  CHECK(*state.apply({std::nullopt, "key"}) == "second");
}

}  // namespace apps::smr
