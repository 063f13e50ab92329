// Replicas and a client's endpoint on the simulator.
#pragma once

#include <librpc/sim.h>

#include <chrono>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "apps/smr/client.h"
#include "apps/smr/replica.h"
#include "tests/apps/smr/simulated_disk.h"
#include "tests/support/catch.h"

namespace apps::smr {

using namespace std::chrono_literals;
using rpc::test::has_text;
using rpc::test::must;

struct ClusterOptions {
  std::uint64_t seed = 1;
  std::size_t size = 3;
  bool is_memory_only = false;
  unsigned snapshot_entries = 32;
};

class Cluster {
 public:
  /// Starts every replica. They form the cluster once the network runs.
  explicit Cluster(const ClusterOptions& options = {})
      : snapshot_entries(options.snapshot_entries),
        random(options.seed),
        disks(options.size),
        notices(options.size),
        failures(options.size),
        network({.seed = options.seed}) {
    while (hosts.size() < options.size) {
      hosts.push_back(&network.add_host());
      addresses.push_back(hosts.back()->address());
    }
    for (std::size_t index = 0; index < hosts.size(); ++index) {
      if (!options.is_memory_only) replace_disk(index);
      restart(index);
    }
  }

  ReplicaOptions options_of(std::size_t index) {
    return {
        .cluster = addresses,
        .id = index + 1,
        .election_timeout = 50ms,
        .snapshot_entries = snapshot_entries,
        .seed = random(),
        .on_notice = [this, index](const std::string& text) { notices[index] = text; },
        .on_failure = [this, index](const absl::Status& why) { failures[index] = why.ToString(); }};
  }

  bool is_running(std::size_t index) {
    return hosts[index]->server() != nullptr || hosts[index]->endpoint() != nullptr;
  }

  void kill(std::size_t index) {
    if (is_running(index)) hosts[index]->crash();
  }

  /// Kills the replica, and returns a new endpoint at its address.
  rpc::Endpoint& take_over(std::size_t index) {
    kill(index);
    return *must(hosts[index]->start(endpoint_options()));
  }

  void restart(std::size_t index) { restart(options_of(index)); }

  void restart(const ReplicaOptions& options) {
    const std::size_t index = options.id - 1;
    kill(index);
    rpc::Server& server = *must(hosts[index]->start_server({.endpoint = endpoint_options()}));
    server.on_each_thread([&](rpc::ServerThread& thread) {
      if (disks[index]) disks[index]->attach(thread.endpoint());
      REQUIRE_OK(start_replica(thread.endpoint(), options, disks[index]));
    });
    REQUIRE_OK(server.start());
  }

  /// Kills the replica, and gives it an empty disk. Returns the old one.
  std::shared_ptr<SimulatedDisk> replace_disk(std::size_t index) {
    kill(index);
    return std::exchange(disks[index], std::make_shared<SimulatedDisk>(random()));
  }

  Client make_client(std::chrono::milliseconds timeout = 20s) {
    return {endpoint, {addresses, 20ms, timeout, random()}};
  }

  absl::Status put(const std::string& key, const std::string& value,
                   std::chrono::milliseconds timeout = 20s) {
    Client client = make_client(timeout);
    return rpc::run_task(endpoint, client.put(key, value));
  }

  /// The value, or else what went wrong.
  std::string get(const std::string& key, std::chrono::milliseconds timeout = 20s) {
    Client client = make_client(timeout);
    const auto value = rpc::run_task(endpoint, client.get(key));
    return value.ok() ? value->value_or("no such key") : value.status().ToString();
  }

  ReplicaStatus status(std::size_t index) {
    return must(rpc::call_and_wait(endpoint.connect(addresses[index]), kStatus, {}));
  }

  /// The one with the latest term, once there is one.
  std::size_t leader() {
    for (int attempt = 0; attempt < 1000; ++attempt, network.run_for(10ms)) {
      std::size_t found = 0;
      std::uint64_t term = 0;
      for (std::size_t index = 0; index < hosts.size(); ++index) {
        if (!is_running(index)) continue;
        const ReplicaStatus replica = status(index);
        if (replica.role != "leader" || replica.term < term) continue;
        found = index;
        term = replica.term;
      }
      if (term != 0) return found;
    }
    throw std::runtime_error("no leader was elected");
  }

  /// From the other replicas. The client can still reach it.
  void cut_off(std::size_t index, bool is_cut = true) {
    for (const rpc::sim::Host* other : hosts) {
      const auto change = is_cut ? &rpc::sim::Network::partition : &rpc::sim::Network::heal;
      (network.*change)(*hosts[index], *other);
      (network.*change)(*other, *hosts[index]);
    }
  }

  void heal() {
    for (std::size_t index = 0; index < hosts.size(); ++index) cut_off(index, false);
  }

  const unsigned snapshot_entries;
  std::mt19937_64 random;
  std::vector<std::shared_ptr<SimulatedDisk>> disks;
  /// The latest of each replica.
  std::vector<std::string> notices;
  std::vector<std::string> failures;
  rpc::sim::Network network;
  std::vector<rpc::sim::Host*> hosts;
  std::vector<std::string> addresses;
  rpc::Endpoint& endpoint = *must(network.add_host().start(endpoint_options()));

 private:
  static rpc::Options endpoint_options() {
    return {.settings = {{"hugepages", "off"}, {"max_message_bytes", "2000000"}},
            .read_environment = false};
  }
};

}  // namespace apps::smr
