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
  /// Returns null if `clock` belongs to a simulation that has no threads.
  static std::unique_ptr<WorkerPool> start(std::size_t size, const Clock& clock);

  /// Whether the calling thread is a worker of any pool.
  static bool is_worker();

  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Waits for running handlers, and drops the requests that have not started.
  ~WorkerPool();

  /// Starts new threads in the child of a `fork`, which inherits none. The requests that the old
  /// threads were running are lost.
  void restart_in_child();

  /// These call the RequestQueue methods of the same names under the pool's lock.
  std::optional<Time> start_by(PeerId peer, Duration run_time, Time deadline, Time now);
  std::vector<std::unique_ptr<QueuedRequest>> take_abandoned(std::uint64_t count);
  void push(std::unique_ptr<QueuedRequest> request, ServiceTime& run_time);

 private:
  WorkerPool(std::size_t size, const Clock& clock) : size_(size), clock_(clock), queue_(size) {}

  /// Returns false in a simulation that has no threads.
  bool start_threads();
  void wait_for_work(std::unique_lock<std::mutex>& lock);
  void work();

  const std::size_t size_;
  const Clock clock_;
  ForkSafeMutex mutex_;
  std::condition_variable work_available_;
  RequestQueue queue_;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
  /// A simulation has these in place of `threads_` and `work_available_`.
  std::vector<std::unique_ptr<VirtualThread>> simulated_threads_;
  std::vector<VirtualThread*> asleep_;
};

}  // namespace rpc::detail
