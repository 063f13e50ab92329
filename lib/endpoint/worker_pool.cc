#include "lib/endpoint/worker_pool.h"

#include <pthread.h>

#include <utility>

namespace rpc::detail {
namespace {

thread_local bool is_worker_thread = false;

}  // namespace

std::unique_ptr<WorkerPool> WorkerPool::start(std::size_t size, const Clock& clock) {
  std::unique_ptr<WorkerPool> pool(new WorkerPool(size, clock));
  return pool->start_threads() ? std::move(pool) : nullptr;
}

bool WorkerPool::is_worker() { return is_worker_thread; }

bool WorkerPool::start_threads() {
  VirtualClock* const simulated = clock_.simulated();
  if (simulated == nullptr) {
    while (threads_.size() < size_) threads_.emplace_back([this] { work(); });
    return true;
  }
  while (simulated_threads_.size() < size_) {
    std::unique_ptr<VirtualThread> thread = simulated->make_thread([this] { work(); });
    if (thread == nullptr) return false;
    asleep_.push_back(simulated_threads_.emplace_back(std::move(thread)).get());
  }
  return true;
}

void WorkerPool::restart_in_child() {
  // The thread objects and the condition variable refer to threads that do not exist in the child.
  // They cannot be destroyed safely, so they are overwritten.
  for (std::thread& thread : threads_) std::construct_at(&thread);
  std::construct_at(&work_available_);
  threads_.clear();
  queue_.finish_all();
  start_threads();
}

WorkerPool::~WorkerPool() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  work_available_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  simulated_threads_.clear();
}

std::optional<Time> WorkerPool::start_by(PeerId peer, Duration run_time, Time deadline, Time now) {
  const std::lock_guard lock(mutex_);
  return queue_.start_by(peer, run_time, deadline, now);
}

std::vector<std::unique_ptr<QueuedRequest>> WorkerPool::take_abandoned(std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  return queue_.take_abandoned(count);
}

void WorkerPool::push(std::unique_ptr<QueuedRequest> request, ServiceTime& run_time) {
  std::unique_lock lock(mutex_);
  queue_.push(std::move(request), run_time);
  if (!asleep_.empty()) {
    asleep_.back()->wake(clock_.now());
    asleep_.pop_back();
  }
  lock.unlock();
  work_available_.notify_one();
}

void WorkerPool::wait_for_work(std::unique_lock<std::mutex>& lock) {
  if (clock_.simulated() == nullptr) return work_available_.wait(lock);
  VirtualThread& self = *asleep_.emplace_back(clock_.simulated()->current_thread());
  lock.unlock();
  self.sleep_until(kNever);
  lock.lock();
}

void WorkerPool::work() {
  pthread_setname_np(pthread_self(), "rpc-worker");
  is_worker_thread = true;
  for (bool has_run = false;;) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (has_run) queue_.finish();
    while (!is_stopping_ && queue_.empty()) wait_for_work(lock);
    if (is_stopping_) return;
    const Time now = clock_.now();
    const auto [request, refusal] = queue_.pop(now);
    lock.unlock();
    has_run = refusal == nullptr;
    if (has_run) {
      request->run(*request->handler);
      request->service_time->add(clock_.now() - now);
    } else {
      request->refuse(*refusal);
    }
  }
}

}  // namespace rpc::detail
