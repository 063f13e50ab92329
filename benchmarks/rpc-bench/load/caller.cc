// Makes the calls of one worker. This is the loop that the benchmarks time.
#include <algorithm>
#include <utility>
#include <vector>

#include "benchmarks/rpc-bench/load/buffers.h"
#include "benchmarks/rpc-bench/load/client.h"

namespace rpc::bench {
namespace {

// These bound the outstanding calls of an open loop, so that overload cannot exhaust memory.
constexpr std::size_t kOpenLoopCalls = 1024;
constexpr std::size_t kOpenLoopBytes = 128 << 20;
// The library's default for max_pending_calls.
constexpr double kMostPendingCalls = 1e6;

// Without a pause, a closed loop would spin whenever its own endpoint refuses calls.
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
  const std::size_t call_bytes = traffic.requests.largest + traffic.largest_response() + 1;
  return std::max(window, std::min(kOpenLoopCalls, kOpenLoopBytes / call_bytes));
}

class Caller final : public Client {
 public:
  Caller(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
      : Client(plan, id, host),
        endpoint_(endpoint),
        method_(traffic_.method.value_or(thread_.traffic)),
        options_{.timeout = traffic_.timeout},
        batch_size_(traffic_.calls_per_second > 0 ? 1 : traffic_.batch_size),
        inspects_(verify_ || (traffic_.expects_overload && traffic_.timeout)),
        sends_copies_(!verify_ && !traffic_.requests.vary() &&
                      traffic_.requests.largest <= SendBuffers::kCopiedBytes),
        back_to_back_(traffic_.calls_per_second == 0 && traffic_.think == Duration::zero()),
        calls_to_target_(thread_.targets.size()),
        buffers_(endpoint) {
    const auto request_bytes = static_cast<std::uint32_t>(traffic_.requests.largest);
    const std::size_t count = most_outstanding(traffic_, thread_.targets.size());
    for (std::uint32_t index = 0; index < count; ++index) {
      calls_.push_back({.request_bytes = request_bytes, .batch = index / batch_size_});
    }
    unfinished_.resize(count / batch_size_);
    if (traffic_.is_background) next_timed_ = std::numeric_limits<std::uint64_t>::max();
  }

  void start(std::span<Flow> flows) override {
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

  void allow(std::uint64_t calls) override {
    Client::allow(calls);
    repeat_until_ = std::min(repeat_until_, limit_);
  }

  std::uint64_t outstanding() const override {
    return made_ - tally_.completed - tally_.failed - tally_.refused - tally_.missed_deadline;
  }

 private:
  struct Call {
    Flow* flow = nullptr;
    /// `kNever` unless the call is timed. `repeat` neither sets nor reads it.
    Time started = kNever;
    std::uint32_t request_bytes = 0;
    std::uint32_t batch = 0;
    CallTag tag = {};
  };

  void advance_schedule() {
    next_due_ns_ += traffic_.is_periodic ? mean_gap_ns_ : random_.exponential(mean_gap_ns_);
  }

  // The gaps between timed calls are random. A fixed gap would time the same position in each
  // burst.
  bool should_time_call() {
    if (made_ != next_timed_) [[likely]]
      return false;
    ++next_timed_;
    if (traffic_.time_one_in > 1)
      next_timed_ += random_.below(2 * static_cast<std::uint32_t>(traffic_.time_one_in) - 1);
    if (repeats_) repeat_until_ = std::min(next_timed_, limit_);
    return true;
  }

  auto completion(Call& call) {
    return [this, &call](const Response& response) { complete(call, response); };
  }

  Flow& pick_flow() {
    const auto flows = static_cast<std::uint32_t>(flows_.size());
    if (traffic_.routing == Routing::kAtRandom) return flows_[random_.below(flows)];
    if (++next_flow_ == flows) next_flow_ = 0;
    return flows_[next_flow_];
  }

  template <typename OnDone>
  void send_copy(Call& call, OnDone on_done) {
    const absl::StatusOr<CallId> id = call.flow->session.call(
        method_, buffers_.small(call.request_bytes), options_, std::move(on_done));
    if (!id.ok()) [[unlikely]]
      fail(call, id.status());
  }

  void send(Call& call) {
    if (picks_flows_) call.flow = &pick_flow();
    ++made_;
    if (sends_copies_) [[likely]]
      return send_copy(call, completion(call));
    if (const absl::Status status = send_pooled(call); !status.ok()) fail(call, status);
  }

  // A repeated call is neither timed nor verified, so its callback skips those checks.
  void repeat(Call& call) {
    ++made_;
    send_copy(call, [this, &call](const Response& response) {
      if (!response.ok()) [[unlikely]]
        return fail(call, response.status());
      count_and_continue(call, response.payload().size());
    });
  }

  [[gnu::noinline]] absl::Status send_pooled(Call& call) {
    if (traffic_.requests.vary()) {
      call.request_bytes = static_cast<std::uint32_t>(traffic_.requests.draw(random_));
    }
    const Session& session = call.flow->session;
    if (!verify_ && call.request_bytes <= SendBuffers::kCopiedBytes) {
      const Bytes payload = buffers_.small(call.request_bytes);
      return session.call(method_, payload, options_, completion(call)).status();
    }
    if (traffic_.is_deferred && !verify_) [[unlikely]] {
      MsgBuf payload = buffers_.shared(call.request_bytes, traffic_.requests.largest);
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

  // A call that directly follows a timed call reuses its clock reading, as the rpc-floor programs
  // do.
  void start_call(Call& call) {
    call.started = kNever;
    if (should_time_call()) call.started = ended_at_ != kNever ? ended_at_ : endpoint_.now();
    send(call);
  }

  [[gnu::noinline]] void start_batch(std::uint32_t batch) {
    Call* call = &calls_[batch * batch_size_];
    for (const Call* end = call + batch_size_; call != end && made_ < limit_; ++call) {
      ++unfinished_[batch];
      start_call(*call);
    }
  }

  void send_due_calls() {
    const Time now = endpoint_.now();
    while (made_ < limit_ && !idle_calls_.empty()) {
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
      call.started = should_time_call() ? due : kNever;
      advance_schedule();
      send(call);
    }
  }

  void complete(Call& call, const Response& response) {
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

  void count_and_continue(Call& call, std::size_t response_bytes) {
    const std::size_t bytes = call.request_bytes + response_bytes;
    call.flow->payload_bytes += bytes;
    tally_.payload_bytes += bytes;
    ++tally_.completed;
    if (made_ < repeat_until_) [[likely]]
      return repeat(call);
    start_next(call);
  }

  // Returns false if the response was late. The library's deadline cannot decide that: it starts
  // when the call is made and not when it was due, and it accepts a response that has already
  // arrived.
  [[gnu::noinline]] bool inspect(Call& call, Bytes payload) {
    const bool is_late = traffic_.expects_overload && traffic_.timeout &&
                         endpoint_.now() - call.started > *traffic_.timeout;
    if (verify_ && (payload.size() != traffic_.response_bytes.value_or(call.request_bytes) ||
                    !has_pattern(payload, call.tag.answer()))) {
      ++tally_.corrupted;
    }
    if (is_late) count_overload(call, tally_.missed_deadline);
    return !is_late;
  }

  [[gnu::noinline]] void start_next(Call& call) {
    if (batch_size_ != 1 && --unfinished_[call.batch] != 0) return;
    if (made_ >= limit_) {
      if (outstanding() == 0) on_drained();
    } else if (back_to_back_) {
      batch_size_ == 1 ? start_call(call) : start_batch(call.batch);
    } else if (traffic_.calls_per_second > 0) {
      idle_calls_.push_back(&call);
      if (!timer_is_set_) send_due_calls();
    } else {
      endpoint_.run_after(traffic_.think, [this, batch = call.batch] { start_batch(batch); });
    }
  }

  [[gnu::noinline]] void fail(Call& call, const absl::Status& status) {
    if (abandoned_) return;
    if (traffic_.expects_overload) {
      const Cause cause = cause_of(status);
      if (cause == Cause::kOverloaded) return count_overload(call, tally_.refused);
      if (cause == Cause::kDeadlineExceeded) return count_overload(call, tally_.missed_deadline);
    }
    if (++tally_.failed > 1) return;
    allow(0);
    report_failure("a call", *call.flow, status);
  }

  // This call may have been refused synchronously. Starting the next from a timer avoids recursion.
  void count_overload(Call& call, std::uint64_t& count) {
    ++count;
    endpoint_.run_after(traffic_.calls_per_second > 0 ? Duration::zero() : kRetryPause,
                        [this, &call] { start_next(call); });
  }

  /// The value of `made_` at which the next call is timed.
  std::uint64_t next_timed_ = 0;
  /// While `made_` is below this, a finished call is sent again unchanged. That one comparison
  /// replaces the branches of `start_next`, whose cost would otherwise be charged to the library.
  std::uint64_t repeat_until_ = 0;
  /// Whether calls may be repeated like that: one size, one flow, and no batch, pause or check.
  bool repeats_ = false;
  /// When a timed call ended, for as long as its callback runs and if calls are repeated.
  Time ended_at_ = kNever;
  std::span<Flow> flows_;
  bool picks_flows_ = false;
  std::uint32_t next_flow_ = 0;
  std::vector<Call> calls_;
  /// How many calls of each batch are still outstanding.
  std::vector<std::uint32_t> unfinished_;

  Endpoint& endpoint_;
  const MethodId method_;
  const CallOptions options_;
  const std::uint32_t batch_size_;
  /// Whether each response must be checked for wrong bytes or lateness.
  const bool inspects_;
  /// Whether every request is the same few bytes, which the library copies.
  const bool sends_copies_;
  /// Whether a batch starts again the moment that it ends.
  const bool back_to_back_;

  // The state of an open loop. When no `Call` is idle, the next one waits, and that counts as
  // latency.
  std::vector<Call*> idle_calls_;
  Time origin_;
  double mean_gap_ns_ = 0;
  double next_due_ns_ = 0;
  bool timer_is_set_ = false;

  std::vector<std::uint64_t> calls_to_target_;
  SendBuffers buffers_;
};

}  // namespace

std::unique_ptr<Client> make_caller(Endpoint& endpoint, const Plan& plan, ThreadId id,
                                    WorkerHost& host) {
  return std::make_unique<Caller>(endpoint, plan, id, host);
}

}  // namespace rpc::bench
