// A disk on the simulator's clock, which keeps its contents when its host crashes.
#pragma once

#include <librpc/endpoint.h>

#include <chrono>
#include <cstdint>
#include <random>
#include <utility>

#include "apps/smr/disk.h"

namespace apps::smr {

class SimulatedDisk : public Disk {
 public:
  explicit SimulatedDisk(std::uint64_t seed) : random_(seed) {}

  /// Gives it to a replica that is about to start.
  void attach(rpc::Endpoint& endpoint) { endpoint_ = &endpoint; }

  PersistentState load() override { return contents; }

  /// A crash cancels the timers, so it may fall before the update lands or just after.
  void write(Update update, absl::AnyInvocable<void()> on_synced) override {
    ++writes;
    const rpc::Duration time = least_sync_time + std::chrono::microseconds(random_() % 4000);
    endpoint_->run_after(
        time, [this, update = std::move(update), on_synced = std::move(on_synced)]() mutable {
          store(std::move(update));
          endpoint_->run_after(std::chrono::microseconds(200), std::move(on_synced));
        });
  }

  PersistentState contents;
  rpc::Duration least_sync_time{};
  int writes = 0;

 private:
  void store(Update update) {
    if (update.metadata) contents.metadata = *std::move(update.metadata);
    if (update.snapshot) {
      for (auto index = contents.snapshot.index; index < update.snapshot->index; ++index) {
        if (!contents.log.empty()) contents.log.pop_front();
      }
      contents.snapshot = *std::move(update.snapshot);
    }
    contents.log.resize(update.first_index - contents.snapshot.index - 1);
    for (Entry& entry : update.entries) contents.log.push_back(std::move(entry));
  }

  std::mt19937_64 random_;
  rpc::Endpoint* endpoint_ = nullptr;
};

}  // namespace apps::smr
