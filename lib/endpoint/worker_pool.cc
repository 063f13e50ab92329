#include "lib/endpoint/worker_pool.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <exception>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/memory/access.h"

namespace rpc::detail {

WorkerPool::WorkerPool(std::size_t size) {
  absl::Cleanup on_failure = [this] { stop(); };
  while (threads_.size() < size) threads_.emplace_back([this] { work(); });
  std::move(on_failure).Cancel();
}

WorkerPool::~WorkerPool() { stop(); }

void WorkerPool::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  has_news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::submit(std::shared_ptr<Handler> handler, Request&& request) {
  Job job{std::move(handler), std::move(request)};
  std::unique_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  lock.unlock();
  has_news_.notify_one();
}

void WorkerPool::work() {
  pthread_setname_np(pthread_self(), "rpc-worker");
  while (true) {
    std::unique_lock lock(mutex_);
    has_news_.wait(lock, [this] { return is_stopping_ || !jobs_.empty(); });
    if (is_stopping_) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    run(job);
  }
}

void WorkerPool::run(Job& job) {
  RequestParts& parts = Access::parts(job.request);
  if (job.request.abandoned()) {
    return fail(*std::exchange(parts.ticket, nullptr), deadline_exceeded(),
                Execution::kNotExecuted);
  }
  Dispatcher& dispatcher = *parts.ticket->dispatcher;
  const Clock clock = parts.ticket->session->shared->clock;
  Ticket* dropped = nullptr;
  parts.ticket->return_to = &dropped;
  std::exception_ptr exception;
  try {
    (*job.handler)(*std::exchange(parts.ticket, nullptr), parts.method, parts.payload,
                   &parts.buffer);
  } catch (...) {
    exception = std::current_exception();
    dispatcher.log_exception(exception, parts.method, clock.now());
  }
  if (dropped != nullptr) fail(*dropped, unanswered(exception != nullptr));
}

}  // namespace rpc::detail
