#include "lib/endpoint/worker_pool.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <utility>

namespace rpc::detail {

WorkerPool::WorkerPool(std::size_t size, const Clock& clock)
    : size_(size), clock_(clock), queue_(size) {
  absl::Cleanup on_failure = [this] { stop(); };
  start();
  std::move(on_failure).Cancel();
}

WorkerPool::~WorkerPool() { stop(); }

void WorkerPool::start() {
  while (threads_.size() < size_) threads_.emplace_back([this] { work(); });
}

void WorkerPool::restart_in_child() {
  // Both refer to threads that do not exist here, so they cannot even be destroyed.
  for (std::thread& thread : threads_) std::construct_at(&thread);
  std::construct_at(&has_news_);
  threads_.clear();
  queue_.finish_all();
  start();
}

void WorkerPool::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  has_news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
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
  lock.unlock();
  has_news_.notify_one();
}

void WorkerPool::work() {
  pthread_setname_np(pthread_self(), "rpc-worker");
  for (bool has_run = false;;) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (has_run) queue_.finish();
    has_news_.wait(lock, [this] { return is_stopping_ || !queue_.empty(); });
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
