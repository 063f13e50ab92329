#include "lib/endpoint/request_queue.h"

#include <algorithm>
#include <exception>

#include "lib/base/status.h"
#include "lib/endpoint/dispatcher.h"

namespace rpc::detail {

void QueuedRequest::run(Handler& with) {
  RequestParts& parts = Access::parts(request);
  Dispatcher& dispatcher = *parts.state->dispatcher;
  const Clock clock = parts.state->session->shared->clock;
  RequestState* dropped = nullptr;
  parts.state->return_to = &dropped;
  std::exception_ptr exception;
  try {
    forward(request, with);
  } catch (...) {
    exception = std::current_exception();
    dispatcher.log_exception(exception, parts.method, clock.now());
  }
  if (dropped != nullptr) fail(*dropped, unanswered(exception != nullptr));
}

void QueuedRequest::refuse(const absl::Status& status) {
  fail(*std::exchange(Access::parts(request).state, nullptr), status, Execution::kNotExecuted);
}

RequestQueue::~RequestQueue() {
  while (!waiting_.empty()) {
    const std::unique_ptr<QueuedRequest> request(&waiting_.front());
    waiting_.remove(*request);
  }
}

std::optional<Time> RequestQueue::start_by(PeerId peer, Duration service_time, Time deadline,
                                           Time now) {
  if (deadline == kNever || has_spare_server()) return kNever;
  const Duration slack = std::max(deadline - now - service_time, Duration::zero());
  const Duration longest_wait = shedder_.longest_wait(slack, now);
  const Duration wait(waiting_.cost_ahead(peer, service_time.count()) / servers_);
  if (wait <= longest_wait) return now + longest_wait;
  shedder_.on_overload(deadline - now, now);
  return std::nullopt;
}

void RequestQueue::push(std::unique_ptr<QueuedRequest> request, ServiceTime& service_time) {
  request->service_time = &service_time;
  waiting_.push(*request.release());
  ++size_;
}

std::vector<std::unique_ptr<QueuedRequest>> RequestQueue::take_abandoned(std::uint64_t count) {
  std::vector<std::unique_ptr<QueuedRequest>> abandoned;
  if (count - abandoned_count_ <= size_ / 8) return abandoned;
  abandoned_count_ = count;
  waiting_.for_each([&](QueuedRequest& request) {
    if (request.state().is_abandoned) abandoned.emplace_back(&request);
  });
  for (const auto& request : abandoned) waiting_.remove(*request);
  size_ -= abandoned.size();
  return abandoned;
}

RequestQueue::Dequeued RequestQueue::pop(Time now) {
  std::unique_ptr<QueuedRequest> request(&waiting_.front());
  --size_;
  const RequestState& state = request->state();
  const bool has_expired = state.deadline <= now;
  const bool is_late = has_expired || (now > request->start_by && !empty());
  if (is_late || state.is_abandoned) {
    waiting_.remove(*request);
    if (is_late) shedder_.on_overload(request->timeout, now);
    const bool is_shed = !has_expired && !state.is_abandoned;
    return {std::move(request), is_shed ? &shed_by_callee() : &deadline_exceeded()};
  }
  waiting_.serve(*request);
  ++busy_servers_;
  return {std::move(request)};
}

}  // namespace rpc::detail
