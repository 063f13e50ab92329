// The calling half of a thread: the loop that the benchmarks measure.
#pragma once

#include <absl/functional/any_invocable.h>
#include <librpc/endpoint.h>

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "benchmarks/rpc-bench/load/buffers.h"
#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/random.h"

namespace rpc::bench {

class Caller final : public Client {
 public:
  /// Counts in `tally`. `on_drained` runs when the last call has ended and no more may start.
  Caller(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host, Tally& tally,
         absl::AnyInvocable<void()> on_drained);

  void start(std::span<Flow> flows) override;
  void allow(std::uint64_t calls) override;
  void abandon() override;
  std::uint64_t made() const override { return made_; }
  std::uint64_t outstanding() const override {
    return made_ - tally_.completed - tally_.failed - tally_.refused - tally_.missed_deadline;
  }

 private:
  struct Call {
    Flow* flow = nullptr;
    /// `kNever` unless it is timed. A repeated call ignores it.
    Time started = kNever;
    std::uint32_t request_bytes = 0;
    std::uint32_t batch = 0;
    CallTag tag = {};
  };

  void start_call(Call& call);
  void start_batch(std::uint32_t batch);
  void send_due_calls();
  void advance_schedule();
  bool takes_turn_to_be_timed();
  Flow& pick_flow();
  void send(Call& call);
  void repeat(Call& call);
  template <typename OnDone>
  void send_copy(Call& call, OnDone on_done);
  absl::Status send_pooled(Call& call);
  auto completion(Call& call);
  void complete(Call& call, const Response& response);
  bool inspect(Call& call, Bytes payload);
  void count_and_continue(Call& call, std::size_t response_bytes);
  void start_next(Call& call);
  void fail(Call& call, const absl::Status& status);
  void count_overload(Call& call, std::uint64_t& count);

  std::uint64_t made_ = 0;
  std::uint64_t last_call_ = std::numeric_limits<std::uint64_t>::max();
  /// The value of `made_` at which a call is timed.
  std::uint64_t next_timed_ = 0;
  /// While `made_` is below it, a call that ends is sent again as it was. One comparison so stands
  /// for every choice that `start_next` makes, whose cost would count against the library.
  std::uint64_t repeat_until_ = 0;
  /// Whether the traffic allows that: one size, one flow, and no batch, pause or check.
  bool repeats_ = false;
  /// Set during the callback of a timed call that is to be repeated.
  Time ended_at_ = kNever;
  std::span<Flow> flows_;
  bool picks_flows_ = false;
  std::uint32_t next_flow_ = 0;
  Random random_;
  Tally& tally_;
  std::vector<Call> calls_;
  /// For each batch of several calls, those that have not ended.
  std::vector<std::uint32_t> unfinished_;

  Endpoint& endpoint_;
  const ThreadPlan& thread_;
  const Traffic traffic_;
  const MethodId method_;
  const CallOptions options_;
  const std::uint32_t batch_size_;
  const bool verify_;
  /// Whether a response may be wrong or late.
  const bool inspects_;
  const bool sizes_vary_;
  /// Whether every request is the same few bytes, which the library copies.
  const bool sends_copies_;
  /// Whether a batch starts again the moment that it ends.
  const bool back_to_back_;

  // The open loop. Calls that find no idle entry stay due, so their wait counts as latency.
  std::vector<Call*> idle_calls_;
  Time origin_;
  double mean_gap_ns_ = 0;
  double next_due_ns_ = 0;
  bool timer_is_set_ = false;

  bool abandoned_ = false;
  std::vector<std::uint64_t> calls_to_target_;
  WorkerHost& host_;
  absl::AnyInvocable<void()> on_drained_;
  SendBuffers buffers_;
};

}  // namespace rpc::bench
