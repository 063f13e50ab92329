#include "apps/smr/disk_thread.h"

#include <exception>
#include <functional>
#include <utility>

#include "apps/common/process.h"

namespace apps::smr {

DiskThread::DiskThread(rpc::Endpoint& endpoint, Database database, const ReplicaOptions& options)
    : endpoint_(endpoint),
      options_(options),
      database_(std::move(database)),
      mailbox_(std::make_shared<Mailbox>(database_.load())),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void DiskThread::run(const std::stop_token& stop) {
  while (std::optional<Write> write = mailbox_->take(stop)) {
    try {
      database_.write(write->update);
    } catch (const std::exception& error) {
      write->on_synced = std::bind_front(options_.on_failure, absl::DataLossError(error.what()));
    }
    // There is one write at a time, and little else posts, so the queue has room.
    check(endpoint_.post(std::move(write->on_synced)));
  }
}

void DiskThread::Mailbox::write(Update update, absl::AnyInvocable<void()> on_synced) {
  {
    const std::scoped_lock lock(mutex_);
    write_ = {std::move(update), std::move(on_synced)};
  }
  has_write_.notify_one();
}

std::optional<DiskThread::Write> DiskThread::Mailbox::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_write_.wait(lock, stop, [this] { return write_.has_value(); });
  if (stop.stop_requested()) return std::nullopt;
  return std::exchange(write_, std::nullopt);
}

}  // namespace apps::smr
