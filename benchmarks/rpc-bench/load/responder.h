// The serving half of a thread.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>
#include <deque>
#include <mutex>

#include "benchmarks/rpc-bench/load/buffers.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/stream_reader.h"
#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

class Responder {
 public:
  struct Counts {
    std::uint64_t served = 0;
    std::uint64_t corrupted = 0;
    std::uint64_t duplicated = 0;
  };

  /// Serves every kind of traffic in `plan`.
  Responder(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host);

  Counts counts() const {
    const std::lock_guard lock(mutex_);
    return {counts_.served + streams_.messages(), counts_.corrupted + streams_.corrupted(),
            counts_.duplicated};
  }

  /// Nothing more will be measured.
  void hurry() { streams_.hurry(); }

 private:
  void answer_with_care(Request& request);

  Counts counts_;
  const Plan& plan_;
  WorkerHost& host_;
  RequestLedger ledger_;
  SendBuffers buffers_;
  StreamReader streams_;
  std::deque<Request> deferred_;
  /// Handlers on workers hold it while they answer. Inline handlers have no need to.
  mutable std::mutex mutex_;
};

}  // namespace rpc::bench
