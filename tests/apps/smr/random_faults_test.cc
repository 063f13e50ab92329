// Clients check every acknowledged put while the replicas suffer random faults.
#include <absl/strings/str_cat.h>

#include <array>
#include <string>
#include <vector>

#include "tests/apps/smr/cluster.h"

namespace apps::smr {
namespace {

/// Writes new keys until told to stop, reading one of its own as it goes. Returns what went wrong.
rpc::Task<std::string> write_and_check(rpc::Endpoint& endpoint, Client& client, std::string name,
                                       const bool& should_stop) {
  int puts = 0;
  while (!should_stop) {
    const std::string value = std::to_string(puts++);
    for (const std::string& key : std::vector{absl::StrCat(name, "/", value), name}) {
      const absl::Status status = co_await client.put(key, value);
      if (!status.ok()) co_return status.ToString();
    }
    const auto latest = co_await client.get(name);
    if (!latest.ok() || *latest != value) co_return "a stale read of " + name;
    co_await rpc::sleep_for(endpoint, 10ms);
  }
  while (puts-- > 0) {
    const std::string key = name + "/" + std::to_string(puts);
    const auto value = co_await client.get(key);
    if (!value.ok() || *value != std::to_string(puts)) co_return "lost " + key;
  }
  co_return "";
}

/// Data is safe while every majority includes a replica that has it.
bool can_lose_another_disk(const Cluster& cluster) {
  std::size_t without_data = 1;
  for (const auto& disk : cluster.disks) without_data += !disk->contents.metadata.has_joined();
  return 2 * without_data <= cluster.disks.size();
}

void restart_the_dead(Cluster& cluster) {
  for (std::size_t index = 0; index < cluster.hosts.size(); ++index) {
    if (!cluster.is_running(index)) cluster.restart(index);
  }
}

void inject_fault(Cluster& cluster) {
  const std::size_t size = cluster.hosts.size();
  const std::size_t victim = cluster.random() % size;
  switch (cluster.random() % 12) {
    case 0:
      return cluster.kill(victim);
    case 1:
      return cluster.restart(victim);
    case 2:
      for (std::size_t index = 0; index < size; ++index) cluster.restart(index);
      return;
    case 3:
    case 4:
      if (can_lose_another_disk(cluster)) cluster.replace_disk(victim);
      return cluster.restart(victim);
    case 5:
    case 6:
      cluster.heal();
      return cluster.cut_off(victim);
    case 7:
      return cluster.network.partition(*cluster.hosts[victim],
                                       *cluster.hosts[cluster.random() % size]);
    case 8:
      if (cluster.is_running(victim)) cluster.hosts[victim]->stall(cluster.random() % 100 * 1ms);
      return;
    case 9:
      cluster.disks[victim]->least_sync_time = cluster.random() % 15 * 1ms;
      return;
    default:
      cluster.heal();
      return restart_the_dead(cluster);
  }
}

void run_through_faults(std::uint64_t seed) {
  CAPTURE(seed);
  Cluster cluster({.seed = seed, .size = seed % 3 == 0 ? 5U : 3U});
  cluster.network.set_faults({.loss = 0.01, .duplication = 0.01, .reordering = 0.05});
  REQUIRE_OK(cluster.put("first", "put"));
  bool should_stop = false;
  std::array clients{cluster.make_client(), cluster.make_client()};
  std::vector<rpc::Task<std::string>> writers;
  while (writers.size() < 4) {
    writers.push_back(write_and_check(cluster.endpoint, clients[writers.size() % 2],
                                      std::to_string(writers.size()), should_stop));
  }
  for (int fault = 0; fault < 40; ++fault) {
    cluster.network.run_for(cluster.random() % 200'000 * 1us);
    inject_fault(cluster);
  }
  cluster.heal();
  restart_the_dead(cluster);
  should_stop = true;  // NOLINT(clang-analyzer-deadcode.DeadStores): the writers read it.

  for (auto& writer : writers) {
    const std::string complaint = rpc::run_task(cluster.endpoint, std::move(writer));
    INFO(complaint);
    CHECK(complaint.empty());
  }
  CHECK(cluster.get("first") == "put");
  const std::uint64_t applied = cluster.status(cluster.leader()).last_applied;
  CHECK(applied > 40);
  cluster.network.run_for(1s);
  for (std::size_t index = 0; index < cluster.hosts.size(); ++index) {
    CAPTURE(index, cluster.notices[index], cluster.failures[index]);
    CHECK(cluster.status(index).last_applied >= applied);
    CHECK(cluster.failures[index].empty());
  }
}

}  // namespace

TEST_CASE("No acknowledged put is lost through kills, lost disks, partitions and stalls") {
  run_through_faults(GENERATE(range(1, 19)));
}

TEST_CASE("The same with more seeds", "[.soak]") { run_through_faults(GENERATE(range(19, 1001))); }

}  // namespace apps::smr
