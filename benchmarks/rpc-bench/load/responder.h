// The handlers of one worker.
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

  /// Call it once nothing more will be measured.
  void skip_handler_time() { streams_.skip_handler_time(); }

 private:
  void respond_slow_path(Request& request);

  Counts counts_;
  const Plan& plan_;
  WorkerHost& host_;
  DuplicateDetector duplicates_;
  SendBuffers buffers_;
  StreamReader streams_;
  std::deque<Request> deferred_;
  /// Handlers on the library's worker threads hold this. Inline handlers need no lock.
  mutable std::mutex mutex_;
};

}  // namespace rpc::bench
