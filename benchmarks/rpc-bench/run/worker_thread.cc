// Runs each worker of a member on a pinned thread with an endpoint of its own.
#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "benchmarks/rpc-bench/load/worker.h"
#include "benchmarks/rpc-bench/run/member.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

// The alignment prevents false sharing, since a worker updates its counts on every call.
class alignas(128) WorkerThread : public WorkerHost {
 public:
  WorkerThread(Member& member, int thread) : member_(member), id_{member.setup.process, thread} {
    thread_ = std::thread([this] { run(); });
  }

  ~WorkerThread() override {
    finish();
    endpoint_.reset();
  }

  void advance(const std::shared_ptr<const Advance>& order) {
    // A thread that failed to open its endpoint has nothing to drain.
    if (!is_open_) return reached(Stage::kDrained);
    const absl::Status posted = endpoint_->post([this, order] { worker_->advance(*order); });
    if (!posted.ok()) failed(std::string(posted.message()));
  }

  /// Ends the thread, and returns its record unless it failed.
  std::optional<ThreadRecord> finish() {
    must_end_ = true;
    if (is_open_.exchange(false)) endpoint_->stop();
    if (thread_.joinable()) thread_.join();
    return std::move(record_);
  }

  void reached(Stage stage) override {
    if (stage == Stage::kDrained) send_samples();
    member_.launcher.send(Reached{stage});
  }
  void failed(const std::string& reason) override { member_.launcher.send(Failure{reason}); }
  CpuWait cpu_wait() override { return thread_cpu_wait(); }

  void sampled(Sample sample) override {
    if (id_.thread == 0) sample.rss_bytes = resident_bytes();
    unsent_time_ += sample.tally.elapsed;
    samples_.push_back(std::move(sample));
    // Sending and decoding a sample takes a millisecond of the CPUs that are being timed, which
    // would slow a short run by several percent.
    if (unsent_time_ >= std::chrono::milliseconds(900)) send_samples();
  }

  void spend(Duration time) override {
    if (member_.plan.of(id_).has_workers) return std::this_thread::sleep_for(time);
    const Time end = endpoint_->now() + time;
    while (endpoint_->now() < end) {
    }
  }

 private:
  void send_samples() {
    unsent_time_ = {};
    for (Sample& sample : std::exchange(samples_, {})) member_.launcher.send(std::move(sample));
  }

  void run() try {
    const int cpu = member_.pin(id_.thread);
    endpoint_ = value_or_throw(
        Endpoint::create(endpoint_options(member_.settings_for(id_.thread), member_.plan, id_)));
    worker_.emplace(*endpoint_, member_.plan, id_, *this);
    int memory_numa_node = -1;
    if (absl::StatusOr<MsgBuf> probe = endpoint_->allocate(1); probe.ok()) {
      *probe->data() = std::byte{1};
      memory_numa_node = numa_node_of_memory(probe->data());
    }
    is_open_ = true;
    member_.announce(id_.thread, endpoint_->address());
    if (!must_end_) endpoint_->run();

    worker_->advance({Stage::kDrained, {}, Drain::kForget});
    record_ = worker_->record();
    record_->cpu = cpu;
    record_->shares_cpu = member_.setup.threads[id_.thread].is_shared;
    record_->cpu_numa_node = numa_node_of_cpu(cpu);
    record_->memory_numa_node = memory_numa_node;
  } catch (const std::exception& error) {
    failed(error.what());
  }

  Member& member_;
  const ThreadId id_;
  std::optional<Endpoint> endpoint_;
  std::optional<Worker> worker_;
  std::optional<ThreadRecord> record_;
  std::vector<Sample> samples_;
  Duration unsent_time_{};
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> must_end_ = false;
  std::thread thread_;
};

}  // namespace

void run_workers(Member& member) {
  std::deque<WorkerThread> threads;
  while (threads.size() < member.setup.threads.size())
    threads.emplace_back(member, static_cast<int>(threads.size()));
  while (std::optional<Advance> next = member.next_order()) {
    const auto order = std::make_shared<const Advance>(*std::move(next));
    for (WorkerThread& thread : threads) thread.advance(order);
  }
  std::vector<ThreadRecord> records;
  for (WorkerThread& thread : threads) {
    if (std::optional<ThreadRecord> record = thread.finish()) records.push_back(*std::move(record));
  }
  member.report(std::move(records));
}

}  // namespace rpc::bench
