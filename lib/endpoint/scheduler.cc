#include "lib/endpoint/scheduler.h"

#include <limits>
#include <utility>

#include "lib/base/status.h"

namespace rpc::detail {

bool Scheduler::start_workers(std::size_t count, const Clock& clock) {
  if (workers_ == nullptr) workers_ = WorkerPool::start(count, clock);
  return workers_ != nullptr;
}

std::optional<Time> Scheduler::start_by(ServedMethod& method, PeerId peer, Time deadline) {
  if (deadline == kNever || may_run_now(method)) return kNever;
  const auto ask = [&](auto& queue, const ServiceTime& time) {
    for (const auto& request : queue.take_abandoned(context_.abandoned_requests)) {
      request->refuse(deadline_exceeded());
    }
    return queue.start_by(peer, time.get(), deadline, context_.clock.now());
  };
  if (!method.gate.has_spare_server()) return ask(method.gate, method.answer_time);
  return method.on_workers ? ask(*workers_, method.run_time) : ask(loop_queue_, method.run_time);
}

void Scheduler::count_run(ServedMethod& method, Time started_at) {
  const Duration time = context_.clock.refresh() - started_at;
  method.run_time.add(time);
  if (time > DeadlineClock::kQuickBurst) {
    method.runs_until_quick = std::numeric_limits<std::uint8_t>::max();
    // Later requests in this burst may have expired meanwhile, so their deadlines need a fresh
    // clock reading.
    context_.deadline_clock.stop_sharing();
  } else if (method.runs_until_quick != 0) {
    --method.runs_until_quick;
  }
  slice_used_ += time;
  if (slice_used_ >= kSlice) alarm_.set_now();
}

void Scheduler::submit(ServedMethod& method, std::unique_ptr<QueuedRequest> request) {
  const Time deadline = request->state().deadline;
  if (deadline != kNever) request->timeout = deadline - context_.clock.now();
  const bool waits_at_gate = !method.gate.has_spare_server();
  if (waits_at_gate || (!method.on_workers && !method.is_limited)) {
    ++context_.counters.requests_queued;
  }
  if (!method.is_limited) return enqueue(method, std::move(request));
  method.gate.push(std::move(request), method.answer_time);
  open_gate(method);
}

void Scheduler::leave_gate(const RequestState& state) {
  ServedMethod& method = methods_.at(state.method);
  method.answer_time.add(context_.clock.refresh() - state.passed_gate_at);
  method.gate.finish();
  open_gate(method);
}

void Scheduler::open_gate(ServedMethod& method) {
  const Time now = context_.clock.now();
  while (method.gate.can_pop()) {
    auto [request, refusal] = method.gate.pop(now);
    if (refusal != nullptr) {
      request->refuse(*refusal);
      continue;
    }
    request->state().passed_gate_at = now;
    // The gate keeps the next queue short, so there the request is dropped only if its deadline
    // passes.
    request->start_by = kNever;
    enqueue(method, std::move(request));
  }
}

void Scheduler::enqueue(ServedMethod& method, std::unique_ptr<QueuedRequest> request) {
  if (method.on_workers) {
    request->handler = method.handler;
    return workers_->push(std::move(request), method.run_time);
  }
  loop_queue_.push(std::move(request), method.run_time);
  alarm_.set_now();
}

bool Scheduler::run_slice() {
  slice_used_ = Duration::zero();
  if (loop_queue_.empty()) return false;
  const Time end = context_.clock.refresh() + kSlice;
  do {
    auto [request, refusal] = loop_queue_.pop(context_.clock.now());
    if (refusal != nullptr) {
      request->refuse(*refusal);
    } else {
      run_on_loop(std::move(request));
      loop_queue_.finish();
    }
  } while (!loop_queue_.empty() && context_.clock.refresh() < end);
  slice_used_ = Duration::zero();
  return true;
}

// The method is looked up again, since it may have been removed or moved to the workers while the
// request was queued, and what its old handler used may have been destroyed.
void Scheduler::run_on_loop(std::unique_ptr<QueuedRequest> request) {
  const MethodId id = request->request.method();
  ServedMethod& method = methods_.at(id);
  if (method.handler == nullptr) return request->refuse(unknown_method(id));
  if (method.on_workers) return enqueue(method, std::move(request));
  const Time started_at = context_.clock.now();
  request->run(*method.handler);
  count_run(method, started_at);
}

}  // namespace rpc::detail
