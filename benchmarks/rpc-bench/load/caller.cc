#include "benchmarks/rpc-bench/load/caller.h"

#include <algorithm>
#include <string>
#include <utility>

namespace rpc::bench {
namespace {

// What an open loop may have outstanding, so that overload cannot exhaust memory.
constexpr std::size_t kOpenLoopCalls = 1024;
constexpr std::size_t kOpenLoopBytes = 128 << 20;
// The library's default for max_pending_calls.
constexpr double kMostPendingCalls = 1e6;

// A closed loop that retried at once would spin on a refusal of its own endpoint.
constexpr Duration kRetryPause = std::chrono::milliseconds(1);

std::size_t most_outstanding(const Traffic& traffic, std::size_t targets) {
  const auto window = (traffic.routing == Routing::kPerTarget ? targets : 1) * traffic.batch_size *
                      traffic.concurrency;
  if (traffic.calls_per_second == 0) return window;
  if (traffic.timeout && (traffic.expects_overload || traffic.is_periodic)) {
    // The deadline bounds what is outstanding. Twice the mean leaves room for bursts.
    const double calls = 2 * traffic.calls_per_second * to_seconds(*traffic.timeout);
    return static_cast<std::size_t>(std::min(kOpenLoopCalls + calls, kMostPendingCalls));
  }
  const std::size_t call_bytes = traffic.requests->largest() + traffic.largest_response() + 1;
  return std::max(window, std::min(kOpenLoopCalls, kOpenLoopBytes / call_bytes));
}

}  // namespace

Caller::Caller(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host, Tally& tally,
               absl::AnyInvocable<void()> on_drained)
    : random_(Random(plan.seed).next() + Random(plan.of(id).index).next()),
      tally_(tally),
      endpoint_(endpoint),
      thread_(plan.of(id)),
      traffic_(plan.traffic[thread_.traffic]),
      method_(traffic_.method.value_or(thread_.traffic)),
      options_{.timeout = traffic_.timeout},
      batch_size_(traffic_.calls_per_second > 0 ? 1 : traffic_.batch_size),
      verify_(plan.verify),
      inspects_(verify_ || (traffic_.expects_overload && traffic_.timeout)),
      sizes_vary_(traffic_.requests->smallest() != traffic_.requests->largest()),
      sends_copies_(!verify_ && !sizes_vary_ &&
                    traffic_.requests->largest() <= SendBuffers::kCopiedBytes),
      back_to_back_(traffic_.calls_per_second == 0 && traffic_.think == Duration::zero()),
      calls_to_target_(thread_.targets.size()),
      host_(host),
      on_drained_(std::move(on_drained)),
      buffers_(endpoint) {
  const auto request_bytes = static_cast<std::uint32_t>(traffic_.requests->largest());
  const std::size_t count = most_outstanding(traffic_, thread_.targets.size());
  for (std::uint32_t index = 0; index < count; ++index) {
    calls_.push_back({.request_bytes = request_bytes, .batch = index / batch_size_});
  }
  unfinished_.resize(count / batch_size_);
  if (traffic_.is_background) next_timed_ = std::numeric_limits<std::uint64_t>::max();
}

inline void Caller::advance_schedule() {
  next_due_ns_ += traffic_.is_periodic ? mean_gap_ns_ : random_.exponential(mean_gap_ns_);
}

void Caller::start(std::span<Flow> flows) {
  flows_ = flows;
  const bool stays_bound =
      traffic_.routing == Routing::kPerTarget && traffic_.calls_per_second == 0;
  picks_flows_ = flows.size() > 1 && !stays_bound;
  repeats_ = back_to_back_ && batch_size_ == 1 && sends_copies_ && !picks_flows_;
  for (Call& call : calls_) call.flow = &flows[call.batch % flows.size()];
  if (traffic_.calls_per_second == 0) {
    for (std::uint32_t batch = 0; batch < unfinished_.size(); ++batch) start_batch(batch);
    return;
  }
  for (Call& call : calls_) idle_calls_.push_back(&call);
  origin_ = endpoint_.now();
  mean_gap_ns_ = 1e9 / traffic_.calls_per_second;
  advance_schedule();
  send_due_calls();
}

void Caller::allow(std::uint64_t calls) {
  last_call_ = made_ + calls;
  repeat_until_ = std::min(repeat_until_, last_call_);
}

void Caller::abandon() {
  abandoned_ = true;
  allow(0);
}

// The gaps are random, or the same place in every burst would be timed.
inline bool Caller::takes_turn_to_be_timed() {
  if (made_ != next_timed_) [[likely]]
    return false;
  ++next_timed_;
  if (traffic_.time_one_in > 1)
    next_timed_ += random_.below(2 * static_cast<std::uint32_t>(traffic_.time_one_in) - 1);
  if (repeats_) repeat_until_ = std::min(next_timed_, last_call_);
  return true;
}

inline auto Caller::completion(Call& call) {
  return [this, &call](const Response& response) { complete(call, response); };
}

inline Flow& Caller::pick_flow() {
  const auto flows = static_cast<std::uint32_t>(flows_.size());
  if (traffic_.routing == Routing::kAtRandom) return flows_[random_.below(flows)];
  if (++next_flow_ == flows) next_flow_ = 0;
  return flows_[next_flow_];
}

template <typename OnDone>
inline void Caller::send_copy(Call& call, OnDone on_done) {
  const absl::StatusOr<CallId> id = call.flow->session.call(
      method_, buffers_.small(call.request_bytes), options_, std::move(on_done));
  if (!id.ok()) [[unlikely]]
    fail(call, id.status());
}

inline void Caller::send(Call& call) {
  if (picks_flows_) call.flow = &pick_flow();
  ++made_;
  if (sends_copies_) [[likely]]
    return send_copy(call, completion(call));
  if (const absl::Status status = send_pooled(call); !status.ok()) fail(call, status);
}

// The call is neither timed nor verified, so its callback need not ask.
inline void Caller::repeat(Call& call) {
  ++made_;
  send_copy(call, [this, &call](const Response& response) {
    if (!response.ok()) [[unlikely]]
      return fail(call, response.status());
    count_and_continue(call, response.payload().size());
  });
}

[[gnu::noinline]] absl::Status Caller::send_pooled(Call& call) {
  if (sizes_vary_) {
    call.request_bytes = static_cast<std::uint32_t>(traffic_.requests->next_size(random_));
  }
  const Session& session = call.flow->session;
  if (!verify_ && call.request_bytes <= SendBuffers::kCopiedBytes) {
    const Bytes payload = buffers_.small(call.request_bytes);
    return session.call(method_, payload, options_, completion(call)).status();
  }
  if (traffic_.is_deferred && !verify_) [[unlikely]] {
    MsgBuf payload = buffers_.shared(call.request_bytes, traffic_.requests->largest());
    return session.call(method_, std::move(payload), options_, completion(call)).status();
  }
  const bool holds_tag = call.request_bytes >= sizeof(CallTag);
  call.tag =
      holds_tag ? CallTag::of(thread_.index, calls_to_target_[call.flow->target]++) : CallTag();
  absl::StatusOr<MsgBuf> buffer =
      buffers_.pooled(call.request_bytes, verify_ ? std::optional(call.tag) : std::nullopt);
  if (!buffer.ok()) return buffer.status();
  return session.call(method_, *std::move(buffer), options_, completion(call)).status();
}

// A call that follows a timed one at once starts from the same reading of the clock, as the
// floors'.
inline void Caller::start_call(Call& call) {
  call.started = kNever;
  if (takes_turn_to_be_timed()) call.started = ended_at_ != kNever ? ended_at_ : endpoint_.now();
  send(call);
}

[[gnu::noinline]] void Caller::start_batch(std::uint32_t batch) {
  Call* call = &calls_[batch * batch_size_];
  for (const Call* end = call + batch_size_; call != end && made_ < last_call_; ++call) {
    ++unfinished_[batch];
    start_call(*call);
  }
}

void Caller::send_due_calls() {
  const Time now = endpoint_.now();
  while (made_ < last_call_ && !idle_calls_.empty()) {
    const Time due = origin_ + Duration(static_cast<std::int64_t>(std::min(next_due_ns_, 1e18)));
    if (due > now) {
      if (std::exchange(timer_is_set_, true)) return;
      return endpoint_.run_after(due - now, [this] {
        timer_is_set_ = false;
        send_due_calls();
      });
    }
    Call& call = *idle_calls_.back();
    idle_calls_.pop_back();
    call.started = takes_turn_to_be_timed() ? due : kNever;
    advance_schedule();
    send(call);
  }
}

inline void Caller::complete(Call& call, const Response& response) {
  if (!response.ok()) [[unlikely]]
    return fail(call, response.status());
  if (call.started != kNever) [[unlikely]] {
    const Time now = endpoint_.now();
    tally_.latency.record(now - call.started);
    if (repeats_) ended_at_ = now;
  }
  if (inspects_ && !inspect(call, response.payload())) [[unlikely]]
    return;
  count_and_continue(call, response.payload().size());
  ended_at_ = kNever;
}

inline void Caller::count_and_continue(Call& call, std::size_t response_bytes) {
  const std::size_t bytes = call.request_bytes + response_bytes;
  call.flow->payload_bytes += bytes;
  tally_.payload_bytes += bytes;
  ++tally_.completed;
  if (made_ < repeat_until_) [[likely]]
    return repeat(call);
  start_next(call);
}

// False if the answer was late. The library's deadline is not enough to tell: it counts from when
// the call was made, not due, and lets through a response that is already waiting.
[[gnu::noinline]] bool Caller::inspect(Call& call, Bytes payload) {
  const bool is_late = traffic_.expects_overload && traffic_.timeout &&
                       endpoint_.now() - call.started > *traffic_.timeout;
  if (verify_ && (payload.size() != traffic_.response_bytes.value_or(call.request_bytes) ||
                  !has_pattern(payload, call.tag.answer()))) {
    ++tally_.corrupted;
  }
  if (is_late) count_overload(call, tally_.missed_deadline);
  return !is_late;
}

[[gnu::noinline]] void Caller::start_next(Call& call) {
  if (batch_size_ != 1 && --unfinished_[call.batch] != 0) return;
  if (made_ >= last_call_) {
    if (outstanding() == 0) on_drained_();
  } else if (back_to_back_) {
    batch_size_ == 1 ? start_call(call) : start_batch(call.batch);
  } else if (traffic_.calls_per_second > 0) {
    idle_calls_.push_back(&call);
    if (!timer_is_set_) send_due_calls();
  } else {
    endpoint_.run_after(traffic_.think, [this, batch = call.batch] { start_batch(batch); });
  }
}

[[gnu::noinline]] void Caller::fail(Call& call, const absl::Status& status) {
  if (abandoned_) return;
  if (traffic_.expects_overload) {
    const Cause cause = cause_of(status);
    if (cause == Cause::kOverloaded) return count_overload(call, tally_.refused);
    if (cause == Cause::kDeadlineExceeded) return count_overload(call, tally_.missed_deadline);
  }
  if (++tally_.failed > 1) return;
  allow(0);
  host_.failed("a call to process " + std::to_string(thread_.targets[call.flow->target].process) +
               " failed: " + std::string(status.message()));
}

// The next call waits for a later pass, since this one may have been refused as it was made.
void Caller::count_overload(Call& call, std::uint64_t& count) {
  ++count;
  endpoint_.run_after(traffic_.calls_per_second > 0 ? Duration::zero() : kRetryPause,
                      [this, &call] { start_next(call); });
}

}  // namespace rpc::bench
