// Makes the calls of one worker. This is the loop that the benchmarks time.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>
#include <vector>

#include "benchmarks/rpc-bench/load/buffers.h"
#include "benchmarks/rpc-bench/load/client.h"

namespace rpc::bench {

class Caller final : public Client {
 public:
  Caller(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host,
         std::function<void()> on_drained);

  void start(std::span<Flow> flows) override;
  void allow(std::uint64_t calls) override;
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

  void start_call(Call& call);
  void start_batch(std::uint32_t batch);
  void send_due_calls();
  void advance_schedule();
  bool should_time_call();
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

}  // namespace rpc::bench
