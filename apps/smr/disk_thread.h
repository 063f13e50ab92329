// Writes to a database on a thread of its own, so that the event loop never waits for a sync.
#pragma once

#include <librpc/endpoint.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "apps/smr/database.h"
#include "apps/smr/disk.h"

namespace apps::smr {

/// Destroy it before the endpoint. If a write fails, the endpoint's `poll()` runs `on_failure`:
/// after a failed sync nothing is known of the disk, so the replica cannot go on.
class DiskThread {
 public:
  DiskThread(rpc::Endpoint& endpoint, Database database, const ReplicaOptions& options);

  /// The returned disk may outlive this thread. A write then never finishes.
  std::shared_ptr<Disk> disk() const { return mailbox_; }

 private:
  struct Write {
    Update update;
    absl::AnyInvocable<void()> on_synced;
  };

  class Mailbox : public Disk {
   public:
    explicit Mailbox(PersistentState state) : loaded_(std::move(state)) {}

    PersistentState load() override { return std::move(loaded_); }
    void write(Update update, absl::AnyInvocable<void()> on_synced) override;

    /// Waits for a write, or until `stop`.
    std::optional<Write> take(const std::stop_token& stop);

   private:
    PersistentState loaded_;
    std::mutex mutex_;
    std::condition_variable_any has_write_;
    std::optional<Write> write_;
  };

  void run(const std::stop_token& stop);

  rpc::Endpoint& endpoint_;
  const ReplicaOptions& options_;
  Database database_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::jthread thread_;
};

}  // namespace apps::smr
