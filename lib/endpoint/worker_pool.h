// The threads that run handlers which may block.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "lib/base/fork_safe_mutex.h"
#include "lib/endpoint/request_queue.h"
#include "lib/time/clock.h"

namespace rpc::detail {

/// One queue serves all workers, so a request never waits behind another while a worker is free.
/// `max_pending_requests` bounds it.
class WorkerPool {
 public:
  WorkerPool(std::size_t size, const Clock& clock);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Waits for running handlers, and drops the requests that have not started.
  ~WorkerPool();

  /// Replaces the threads, which the child of a `fork` lacks. What they were running is lost.
  void restart_in_child();

  /// As those of RequestQueue.
  std::optional<Time> start_by(PeerId peer, Duration run_time, Time deadline, Time now);
  std::vector<std::unique_ptr<QueuedRequest>> take_abandoned(std::uint64_t count);
  void push(std::unique_ptr<QueuedRequest> request, ServiceTime& run_time);

 private:
  void start();
  void work();
  void stop();

  const std::size_t size_;
  const Clock clock_;
  ForkSafeMutex mutex_;
  std::condition_variable has_news_;
  RequestQueue queue_;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace rpc::detail
