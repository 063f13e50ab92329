// Schedules the requests that cannot run immediately.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "lib/call/call_context.h"
#include "lib/endpoint/method_table.h"
#include "lib/endpoint/request_queue.h"
#include "lib/endpoint/worker_pool.h"

namespace rpc::detail {

/// A request first passes its method's gate, which is the queue that enforces `max_concurrency`,
/// and then waits for a worker or for the loop. The loop gives slow handlers only a time slice in
/// each pass, so that it keeps sending acknowledgements, answering probes and receiving other
/// peers' requests.
class Scheduler {
 public:
  Scheduler(MethodTable& methods, CallContext& context, Alarm& alarm)
      : methods_(methods), context_(context), alarm_(alarm) {}

  /// Returns false in a simulation that has no threads.
  bool start_workers(std::size_t count, const Clock& clock);
  /// Waits for running worker handlers, and drops the requests that have not started.
  void stop_workers() { workers_.reset(); }
  void restart_workers_in_child() {
    if (workers_ != nullptr) workers_->restart_in_child();
  }

  /// Returns the latest time at which a new request may start, or nothing if it is expected to wait
  /// longer than that and should be shed.
  std::optional<Time> start_by(ServedMethod& method, PeerId peer, Time deadline);

  /// Whether a new request may run on the loop without being queued.
  bool may_run_now(const ServedMethod& method) const {
    if (method.on_workers || method.is_limited) return false;
    return method.is_quick() || (loop_queue_.empty() && slice_used_ < kSlice);
  }

  /// Records the run time of an inline handler that has just returned, and charges it to the time
  /// slice.
  void count_run(ServedMethod& method, Time started_at);

  void submit(ServedMethod& method, std::unique_ptr<QueuedRequest> request);

  /// Releases an answered request's unit of `max_concurrency`, and lets the next request through.
  void leave_gate(const RequestState& state);
  /// Moves as many requests as `max_concurrency` allows to the workers' or the loop's queue. It
  /// runs no handler.
  void open_gate(ServedMethod& method);

  /// Runs queued inline handlers for one time slice. Returns whether the queue held any request.
  bool run_slice();
  Time next_check() const { return loop_queue_.empty() && slice_used_ < kSlice ? kNever : Time(); }

 private:
  /// Long enough that a pass's system calls take only a few percent of the time.
  static constexpr Duration kSlice = std::chrono::microseconds(200);

  void enqueue(ServedMethod& method, std::unique_ptr<QueuedRequest> request);
  void run_on_loop(std::unique_ptr<QueuedRequest> request);

  MethodTable& methods_;
  CallContext& context_;
  Alarm& alarm_;
  RequestQueue loop_queue_{1};
  Duration slice_used_{};
  std::unique_ptr<WorkerPool> workers_;
};

}  // namespace rpc::detail
