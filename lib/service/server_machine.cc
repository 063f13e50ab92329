#include "lib/service/server_machine.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "lib/base/start_thread.h"
#include "lib/base/text.h"
#include "lib/service/server_loop.h"
#include "lib/service/server_shard.h"

namespace rpc::detail {
namespace {

cpu_set_t current_cpus() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof(set), &set);
  return set;
}

cpu_set_t to_cpu_set(std::span<const int> cpus) {
  cpu_set_t set{};
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  return set;
}

bool move_to(const cpu_set_t& cpus) { return sched_setaffinity(0, sizeof(cpus), &cpus) == 0; }

absl::Status try_cpus(std::string_view option, std::span<const int> cpus) {
  if (cpus.empty() || move_to(to_cpu_set(cpus))) return absl::OkStatus();
  return absl::InvalidArgumentError(
      concat(option, " has ", absl::StrJoin(cpus, ", "), ", where this process may not run"));
}

class MachinePlatform final : public ServerPlatform {
 public:
  explicit MachinePlatform(const ServerOptions& options)
      : cpus_(options.cpus), worker_cpus_(options.worker_cpus) {
    sem_init(&stopped_, 0, 0);
  }

  ~MachinePlatform() override { sem_destroy(&stopped_); }

  absl::StatusOr<Endpoint> open(std::size_t /*thread*/, const Options& options) override {
    return Endpoint::create(options);
  }

  absl::Status start(std::span<PolledThread* const> shards) override {
    workers_run_on_ = worker_cpus_.empty() ? current_cpus() : to_cpu_set(worker_cpus_);
    absl::Status status = spawn(shards);
    std::vector<absl::Status> results(threads_.size());
    run_on_each([&](std::size_t index) { results[index] = init_thread(threads_[index]); });
    for (const absl::Status& own : results) status.Update(own);
    return status;
  }

  void run_on_each(absl::FunctionRef<void(std::size_t)> step) override {
    std::unique_lock lock(mutex_);
    step_ = &step;
    unfinished_ = threads_.size();
    for (Thread& thread : threads_) thread.has_step = true;
    lock.unlock();
    changed_.notify_all();
    for (Thread& thread : threads_) thread.shard.post_if_serving([] {});
    lock.lock();
    changed_.wait(lock, [this] { return unfinished_ == 0; });
  }

  void join() override {
    std::unique_lock lock(mutex_);
    is_ending_ = true;
    lock.unlock();
    changed_.notify_all();
    for (Thread& thread : threads_) thread.handle.join();
  }

  void with_worker_cpus(absl::FunctionRef<void()> action) override {
    if (cpus_.empty() && worker_cpus_.empty()) return action();
    const absl::Cleanup move_back = [own = current_cpus()] { move_to(own); };
    move_to(workers_run_on_);
    action();
  }

  bool is_inside() const override { return current != nullptr && &current->platform == this; }
  bool owns(const ServerThread& shard) const override {
    return current != nullptr && &current->shard == &shard;
  }

  Time now() const override { return Time(std::chrono::steady_clock::now().time_since_epoch()); }
  bool sleep(Duration time) override {
    std::this_thread::sleep_for(time);
    return true;
  }

  void stop() override {
    const int interrupted_errno = errno;
    sem_post(&stopped_);
    errno = interrupted_errno;
  }

  void wait() override {
    while (sem_wait(&stopped_) != 0) {
    }
    // Post again, so that every other call of `wait` returns too.
    sem_post(&stopped_);
  }

 private:
  struct Thread {
    Thread(MachinePlatform& owner, PolledThread& own) : platform(owner), shard(own) {}

    MachinePlatform& platform;
    PolledThread& shard;
    std::optional<SharedLoop> loop;
    /// Changed under the mutex. The loop reads it after every pass.
    std::atomic<bool> has_step = false;
    std::thread handle;
  };

  absl::Status spawn(std::span<PolledThread* const> shards) {
    for (PolledThread* shard : shards) {
      Thread& thread = threads_.emplace_back(*this, *shard);
      try {
        thread.handle = start_thread([this, &thread] { run(thread); });
      } catch (const std::system_error& error) {
        threads_.pop_back();
        return absl::ResourceExhaustedError(
            concat("cannot start server thread ", shard->index(), ": ", error.what()));
      }
    }
    return absl::OkStatus();
  }

  /// Runs first on each thread: names the thread, adopts its endpoints, and sets its CPU affinity.
  absl::Status init_thread(Thread& thread) {
    const std::size_t index = thread.shard.index();
    pthread_setname_np(pthread_self(), concat("rpc-server-", index).c_str());
    try {
      for (Endpoint& endpoint : thread.shard.endpoints()) endpoint.adopt();
      thread.loop.emplace(thread.shard.endpoints());
    } catch (...) {
      return absl::FailedPreconditionError(
          concat("server thread ", index, ": ", describe_exception(std::current_exception())));
    }
    const cpu_set_t inherited = current_cpus();
    if (absl::Status status = try_cpus("worker_cpus", worker_cpus_); !status.ok()) return status;
    if (!cpus_.empty()) return try_cpus("cpus", std::span(cpus_).subspan(index % cpus_.size(), 1));
    if (!worker_cpus_.empty()) move_to(inherited);
    return absl::OkStatus();
  }

  void run(Thread& thread) {
    current = &thread;
    const auto has_step = [&thread] { return thread.has_step.load(std::memory_order_relaxed); };
    while (true) {
      while (thread.shard.is_serving() && !has_step()) {
        thread.shard.run_guarded([&] { thread.loop->run_until(has_step); });
      }
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return has_step() || is_ending_; });
      if (!thread.has_step.exchange(false)) return;
      lock.unlock();
      (*step_)(thread.shard.index());
      lock.lock();
      if (--unfinished_ == 0) changed_.notify_all();
    }
  }

  static inline thread_local const Thread* current = nullptr;

  const std::vector<int> cpus_;
  const std::vector<int> worker_cpus_;
  cpu_set_t workers_run_on_{};
  std::deque<Thread> threads_;
  /// A semaphore, since `sem_post` is safe in a signal handler.
  sem_t stopped_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  const absl::FunctionRef<void(std::size_t)>* step_ = nullptr;
  std::size_t unfinished_ = 0;
  bool is_ending_ = false;
};

absl::Status check_cpus(std::string_view option, const std::vector<int>& cpus) {
  for (const int cpu : cpus) {
    if (cpu >= 0 && cpu < CPU_SETSIZE) continue;
    return absl::InvalidArgumentError(
        concat(option, " has ", cpu, ", but a CPU's number is from 0 to ", CPU_SETSIZE - 1));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServerPlatform>> make_machine_platform(
    const ServerOptions& options) {
  absl::Status status = check_cpus("cpus", options.cpus);
  status.Update(check_cpus("worker_cpus", options.worker_cpus));
  if (!status.ok()) return status;
  return std::make_unique<MachinePlatform>(options);
}

}  // namespace rpc::detail
