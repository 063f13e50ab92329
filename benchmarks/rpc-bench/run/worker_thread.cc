#include <atomic>
#include <thread>

#include "benchmarks/rpc-bench/load/worker.h"
#include "benchmarks/rpc-bench/run/member_thread.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

// Each has its own cache lines, since a worker counts every call.
class alignas(128) WorkerThread : public MemberThread, public WorkerHost {
 public:
  WorkerThread(const Assignment& job, int thread)
      : job_(job), id_{job.setup.process, thread}, seat_(job.setup.seats.at(thread)) {
    thread_ = std::thread([this] { run(); });
  }

  ~WorkerThread() override {
    join();
    endpoint_.reset();
  }

  void order(std::shared_ptr<const Message> order) override {
    if (!is_open_) return reached(Stage::kDrained);
    const absl::Status posted = endpoint_->post([this, order = std::move(order)] {
      if (const auto* connect = std::get_if<message::Connect>(&*order)) {
        worker_->connect(connect->addresses);
      } else if (const auto* stop = std::get_if<message::Stop>(&*order)) {
        worker_->stop(stop->ending);
      } else if (std::holds_alternative<message::Start>(*order)) {
        worker_->start();
      }
    });
    if (!posted.ok()) failed(std::string(posted.message()));
  }

  std::optional<ThreadRecord> finish() override {
    join();
    return std::move(record_);
  }

  void reached(Stage stage) override { job_.launcher.send(message::Reached{stage}); }

  void sampled(Sample sample) override {
    if (id_.thread == 0) sample.rss_bytes = resident_bytes();
    job_.launcher.send(std::move(sample));
  }

  void failed(const std::string& reason) override { job_.report_failure(reason); }

  void spend(Duration time) override {
    if (job_.plan.of(id_).has_workers) return std::this_thread::sleep_for(time);
    const Time end = endpoint_->now() + time;
    while (endpoint_->now() < end) {
    }
  }

  CpuWait cpu_wait() override { return thread_cpu_wait(); }

 private:
  void run() {
    try {
      const int cpu = take_seat(job_.config, seat_) ? seat_.cpu : -1;
      open();
      if (!must_end_) endpoint_->run();
      worker_->stop(Ending::kInterrupted);
      record_ = worker_->record();
      record_->cpu = cpu;
      record_->shares_cpu = seat_.is_shared;
      record_->cpu_numa_node = numa_node_of_cpu(cpu);
      record_->memory_numa_node = memory_numa_node_;
    } catch (const std::exception& error) {
      failed(error.what());
    }
  }

  void open() {
    absl::StatusOr<Endpoint> created =
        Endpoint::create(endpoint_options(job_.settings_for(id_.thread), job_.plan, id_));
    if (!created.ok()) throw std::runtime_error(std::string(created.status().message()));
    endpoint_ = *std::move(created);
    worker_.emplace(*endpoint_, job_.plan, id_, *this);
    if (absl::StatusOr<MsgBuf> probe = endpoint_->allocate(1); probe.ok()) {
      *probe->data() = std::byte{1};
      memory_numa_node_ = numa_node_of_memory(probe->data());
    }
    is_open_ = true;
    job_.announce(id_.thread, endpoint_->address());
  }

  void join() {
    must_end_ = true;
    if (!thread_.joinable()) return;
    if (is_open_) endpoint_->stop();
    thread_.join();
  }

  const Assignment& job_;
  const ThreadId id_;
  const Seat seat_;
  std::optional<Endpoint> endpoint_;
  std::optional<Worker> worker_;
  int memory_numa_node_ = -1;
  std::optional<ThreadRecord> record_;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> must_end_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<MemberThread> start_worker_thread(const Assignment& job, int thread) {
  return std::make_unique<WorkerThread>(job, thread);
}

}  // namespace rpc::bench
