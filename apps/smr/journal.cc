#include "apps/smr/journal.h"

#include <algorithm>
#include <utility>

namespace apps::smr {

Journal::Journal(std::shared_ptr<Disk> disk)
    : disk_(std::move(disk)),
      state_(disk_ ? disk_->load() : PersistentState{}),
      synced_index_(state_.last_index()),
      first_dirty_index_(state_.last_index() + 1) {}

void Journal::set_metadata(Metadata metadata) {
  state_.metadata = std::move(metadata);
  is_metadata_dirty_ = true;
  ++version_;
}

void Journal::append(Entry entry) {
  state_.log.push_back(std::move(entry));
  ++version_;
}

void Journal::truncate(std::uint64_t index) {
  state_.log.resize(index - state_.snapshot.index - 1);
  first_dirty_index_ = std::min(first_dirty_index_, index);
  ++version_;
}

void Journal::compact(Snapshot snapshot) {
  const std::uint64_t included = std::min(snapshot.index, state_.last_index());
  state_.log.erase(state_.log.begin(), state_.log.begin() + static_cast<std::ptrdiff_t>(
                                                                included - state_.snapshot.index));
  first_dirty_index_ = std::max(first_dirty_index_, snapshot.index + 1);
  state_.snapshot = std::move(snapshot);
  is_snapshot_dirty_ = true;
  ++version_;
}

void Journal::install(Snapshot snapshot) {
  truncate(state_.snapshot.index + 1);
  compact(std::move(snapshot));
}

void Journal::flush() {
  if (!disk_ || is_writing_ || synced_version_ == version_) return;
  is_writing_ = true;
  disk_->write(take_update(), [this, version = version_, last_index = state_.last_index()] {
    on_synced(version, last_index);
  });
}

void Journal::after_sync(absl::AnyInvocable<void()> action) {
  if (!disk_ || synced_version_ == version_) return action();
  waiters_.push_back({version_, std::move(action)});
}

Update Journal::take_update() {
  Update update{.first_index = std::exchange(first_dirty_index_, state_.last_index() + 1)};
  if (std::exchange(is_metadata_dirty_, false)) update.metadata = state_.metadata;
  if (std::exchange(is_snapshot_dirty_, false)) update.snapshot = state_.snapshot;
  const auto count = static_cast<std::ptrdiff_t>(first_dirty_index_ - update.first_index);
  update.entries.assign(state_.log.end() - count, state_.log.end());
  return update;
}

void Journal::on_synced(std::uint64_t version, std::uint64_t last_index) {
  is_writing_ = false;
  synced_version_ = version;
  synced_index_ = last_index;
  flush();
  while (!waiters_.empty() && waiters_.front().version <= version) {
    absl::AnyInvocable<void()> action = std::move(waiters_.front().action);
    waiters_.pop_front();
    action();
  }
}

}  // namespace apps::smr
