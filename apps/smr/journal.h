// A replica's persistent state, and the group commit that brings the disk up to date with it.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

#include "apps/smr/disk.h"
#include "apps/smr/persistent_state.h"

namespace apps::smr {

/// A change takes effect in memory at once, and reaches the disk later. So any message that
/// reveals it to another process must wait in `after_sync()`. Changes that are made during one
/// write are committed together by the next.
class Journal {
 public:
  /// With no disk, every change counts as synced.
  explicit Journal(std::shared_ptr<Disk> disk);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  const PersistentState& state() const { return state_; }
  const Metadata& metadata() const { return state_.metadata; }

  void set_metadata(Metadata metadata);
  void append(Entry entry);
  /// Removes the entries from `index` on.
  void truncate(std::uint64_t index);
  /// Replaces the entries that `snapshot` includes.
  void compact(Snapshot snapshot);
  /// Replaces the whole log.
  void install(Snapshot snapshot);

  /// Starts to write the changes, or queues them behind the write in progress.
  void flush();

  /// Runs `action` once every change so far is on the disk, which may be at once.
  void after_sync(absl::AnyInvocable<void()> action);

  /// How many actions are waiting.
  std::size_t backlog() const { return waiters_.size(); }

  /// Where the log ends on the disk.
  std::uint64_t synced_index() const { return disk_ ? synced_index_ : state_.last_index(); }

 private:
  struct Waiter {
    std::uint64_t version = 0;
    absl::AnyInvocable<void()> action;
  };

  Update take_update();
  void on_synced(std::uint64_t version, std::uint64_t last_index);

  const std::shared_ptr<Disk> disk_;
  PersistentState state_;

  /// Each change increments the version. These are the latest version and the last one synced.
  std::uint64_t version_ = 0;
  std::uint64_t synced_version_ = 0;
  std::uint64_t synced_index_;
  bool is_writing_ = false;
  std::deque<Waiter> waiters_;

  /// What has changed since the last write began.
  bool is_metadata_dirty_ = false;
  bool is_snapshot_dirty_ = false;
  std::uint64_t first_dirty_index_;
};

}  // namespace apps::smr
