// The part of a worker that generates load, as calls or as stream messages.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>

#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

/// A session that carries load.
struct Flow {
  Session session;
  std::uint64_t payload_bytes = 0;
  /// An index into `ThreadPlan::targets`.
  std::uint32_t target = 0;
};

/// A stream message counts as a call, which ends when the server confirms that it has read it.
class Client {
 public:
  Client(const Plan& plan, ThreadId id, WorkerHost& host)
      : random_(Random(plan.seed).next() + Random(plan.of(id).index).next()),
        thread_(plan.of(id)),
        traffic_(plan.traffic[thread_.traffic]),
        verify_(plan.verify),
        host_(host) {}
  virtual ~Client() = default;

  /// `flows` must outlive the calls.
  virtual void start(std::span<Flow> flows) = 0;

  /// Lets only this many more calls start.
  virtual void allow(std::uint64_t calls) { limit_ = made_ + calls; }

  /// Starts no more calls, and ignores any later failure.
  void abandon() {
    abandoned_ = true;
    allow(0);
  }

  virtual std::uint64_t outstanding() const = 0;
  std::uint64_t made() const { return made_; }
  const Tally& tally() const { return tally_; }
  const Traffic& traffic() const { return traffic_; }

  /// Runs when the last call has ended and no more may start.
  std::function<void()> on_drained;

 protected:
  void report_failure(const std::string& what, const Flow& flow, const absl::Status& status) {
    host_.failed(what + " to process " + std::to_string(thread_.targets[flow.target].process) +
                 " failed: " + std::string(status.message()));
  }

  std::uint64_t made_ = 0;
  /// The value of `made_` at which no more calls start.
  std::uint64_t limit_ = std::numeric_limits<std::uint64_t>::max();
  Random random_;
  Tally tally_;
  const ThreadPlan& thread_;
  const Traffic traffic_;
  const bool verify_;
  bool abandoned_ = false;
  WorkerHost& host_;
};

std::unique_ptr<Client> make_caller(Endpoint& endpoint, const Plan& plan, ThreadId id,
                                    WorkerHost& host);
std::unique_ptr<Client> make_stream_writer(const Plan& plan, ThreadId id, WorkerHost& host);

}  // namespace rpc::bench
