// Replicas that start with no data, or with the wrong data.
#include <algorithm>
#include <string>
#include <utility>

#include "tests/apps/smr/cluster.h"

namespace apps::smr {

TEST_CASE("A replica that lost its data does not elect a follower that never heard from it") {
  const bool is_memory_only = GENERATE(false, true);
  Cluster cluster({.is_memory_only = is_memory_only});
  REQUIRE_OK(cluster.put("colour", "old"));
  const std::size_t leader = cluster.leader();
  const std::size_t blank = (leader + 1) % 3;
  const std::size_t laggard = (leader + 2) % 3;
  cluster.network.run_for(50ms);
  cluster.cut_off(laggard);
  REQUIRE_OK(cluster.put("colour", "new"));

  if (!is_memory_only) cluster.replace_disk(blank);
  cluster.heal();
  cluster.cut_off(leader);
  cluster.restart(blank);
  CHECK_THAT(cluster.get("colour", 1s), has_text("no leader answered"));
  CHECK(cluster.status(blank).role == "joining");
  CHECK_THAT(cluster.notices[blank], has_text(cluster.addresses[leader]));

  // Once it has heard from both, it holds the put that only it and the leader had.
  cluster.heal();
  REQUIRE(cluster.network.run_until(
      [&] { return cluster.notices[blank].find("copied") != std::string::npos; }, 5s));
  cluster.kill(leader);
  CHECK(cluster.get("colour") == "new");
}

TEST_CASE("A replica that lost its data does not vote again in the same term") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  const std::size_t follower = (cluster.leader() + 1) % 3;
  const std::uint64_t term = cluster.status(follower).term;
  cluster.replace_disk(follower);
  cluster.restart(follower);
  const Metadata& stored = cluster.disks[follower]->contents.metadata;
  REQUIRE(cluster.network.run_until([&] { return stored.has_joined(); }, 5s));
  CHECK(stored.term == term);
  CHECK(stored.vote == follower + 1);
}

TEST_CASE("A cluster forms only once every replica has started") {
  Cluster cluster;
  cluster.kill(2);
  CHECK_FALSE(cluster.put("key", "value", 500ms).ok());
  cluster.restart(2);
  REQUIRE_OK(cluster.put("key", "value"));
}

TEST_CASE("Founders that were killed before they joined still join") {
  Cluster cluster;
  const auto has_joined = [](const auto& disk) { return disk->contents.metadata.has_joined(); };
  REQUIRE(
      cluster.network.run_until([&] { return std::ranges::any_of(cluster.disks, has_joined); }));
  REQUIRE(std::ranges::count_if(cluster.disks, has_joined) == 1);
  for (std::size_t index = 0; index < 3; ++index) cluster.restart(index);
  REQUIRE_OK(cluster.put("key", "value"));
}

TEST_CASE("When a majority has lost its data, the cluster waits for the operator") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  cluster.network.run_for(50ms);
  const auto first_disk = cluster.replace_disk(0);
  cluster.replace_disk(1);
  cluster.restart(0);
  cluster.restart(1);
  CHECK_THAT(cluster.get("key", 1s), has_text("no leader answered"));
  CHECK_THAT(cluster.notices[0], has_text("--accept_data_loss"));

  SECTION("who brings a disk back") {
    cluster.kill(0);
    cluster.disks[0] = first_disk;
    cluster.restart(0);
  }
  SECTION("who accepts the loss") {
    ReplicaOptions options = cluster.options_of(0);
    options.accepts_data_loss = true;
    cluster.restart(options);
  }
  CHECK(cluster.get("key") == "value");
  cluster.network.run_for(200ms);
  CHECK(cluster.status(1).role != "joining");
}

TEST_CASE("A disk that was replaced is refused when it comes back") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("colour", "old"));
  const std::size_t leader = cluster.leader();
  const std::size_t replaced = (leader + 1) % 3;
  const std::size_t laggard = (leader + 2) % 3;
  const auto old_disk = cluster.replace_disk(replaced);
  cluster.restart(replaced);
  cluster.network.run_for(200ms);
  cluster.kill(laggard);
  REQUIRE_OK(cluster.put("colour", "new"));

  cluster.kill(leader);
  cluster.kill(replaced);
  cluster.disks[replaced] = old_disk;
  cluster.restart(replaced);
  cluster.restart(laggard);
  CHECK_THAT(cluster.get("colour", 1s), has_text("no leader answered"));

  cluster.restart(leader);
  CHECK(cluster.get("colour") == "new");
  cluster.network.run_for(500ms);
  CHECK_THAT(cluster.failures[replaced], has_text("out of date"));
  CHECK(cluster.failures[leader].empty());
  CHECK(cluster.failures[laggard].empty());
}

TEST_CASE("A disk of an earlier cluster on the same addresses is refused") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("cluster", "first"));
  cluster.network.run_for(50ms);
  const auto old_disk = cluster.replace_disk(0);
  for (const std::size_t index : {1, 2}) cluster.replace_disk(index);
  for (const std::size_t index : {0, 1, 2}) cluster.restart(index);
  REQUIRE_OK(cluster.put("cluster", "second"));
  cluster.kill(0);
  cluster.disks[0] = old_disk;
  cluster.restart(0);
  cluster.network.run_for(500ms);
  CHECK_THAT(cluster.failures[0], has_text("different clusters"));
  CHECK(cluster.get("cluster") == "second");
}

TEST_CASE("A replica with another list of members is told so, and the rest carry on") {
  Cluster cluster;
  REQUIRE_OK(cluster.put("key", "value"));
  cluster.network.run_for(50ms);
  cluster.replace_disk(2);
  ReplicaOptions options = cluster.options_of(2);
  std::swap(options.cluster[0], options.cluster[1]);
  cluster.restart(options);
  cluster.network.run_for(500ms);
  CHECK_THAT(cluster.failures[2], has_text("another --cluster"));
  CHECK(cluster.failures[0].empty());
  CHECK(cluster.failures[1].empty());
  CHECK(cluster.get("key") == "value");
}

}  // namespace apps::smr
