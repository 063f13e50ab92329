// How one replica is set up. The members of a cluster never change.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace apps::smr {

struct ReplicaOptions {
  /// Every replica's address, the same on all of them.
  std::vector<std::string> cluster;
  /// This replica's place in that list, from 1.
  std::uint64_t id = 0;
  /// The leader sends ten heartbeats in this time.
  std::chrono::milliseconds election_timeout{300};
  /// The least number of entries between snapshots, and the number that stay in the log after one.
  unsigned snapshot_entries = 16384;
  /// The seed must be different every time that any replica starts.
  std::uint64_t seed = 0;
  /// Whether a replica with no data may join when so many lack theirs that puts may be lost.
  bool accepts_data_loss = false;
  /// Runs in `poll()` with a message for the operator.
  std::function<void(const std::string&)> on_notice = [](const std::string&) {};
  /// Runs in `poll()` when the replica cannot take part, and should be stopped.
  std::function<void(const absl::Status&)> on_failure = [](const absl::Status&) {};
};

}  // namespace apps::smr
