// The writing half of the stream workload.
#pragma once

#include <absl/functional/any_invocable.h>
#include <librpc/stream.h>

#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/random.h"
#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

/// Keeps one stream full on each flow. It counts messages only as `StreamReader` reports them.
class StreamWriter final : public Client {
 public:
  /// The arguments are as for a `Caller`.
  StreamWriter(const Plan& plan, ThreadId id, WorkerHost& host, Tally& tally,
               absl::AnyInvocable<void()> on_drained);

  void start(std::span<Flow> flows) override;
  void allow(std::uint64_t calls) override { limit_ = made_ + calls; }
  void abandon() override;
  std::uint64_t made() const override { return made_; }
  std::uint64_t outstanding() const override { return made_ - tally_.completed; }

 private:
  struct OpenStream {
    ClientStream stream;
    Flow& flow;
    CallTag next_tag;
    /// The messages that the server has yet to report.
    std::uint64_t unread = 0;
  };

  void fill(OpenStream& open);
  void count(OpenStream& open, Bytes report);
  void on_end(const OpenStream& open, const absl::Status& status);
  void fail(const Flow& flow, const absl::Status& status);

  const ThreadPlan& thread_;
  const PayloadGenerator& sizes_;
  const bool verify_;
  WorkerHost& host_;
  Tally& tally_;
  absl::AnyInvocable<void()> on_drained_;
  Random random_;
  std::vector<std::byte> buffer_;
  std::deque<OpenStream> streams_;
  std::uint64_t made_ = 0;
  /// The value of `made_` at which writing stops.
  std::uint64_t limit_ = std::numeric_limits<std::uint64_t>::max();
  bool abandoned_ = false;
};

}  // namespace rpc::bench
