// The handlers of one worker.
#pragma once

#include <librpc/coroutine.h>
#include <librpc/endpoint.h>

#include <cstdint>
#include <deque>
#include <mutex>

#include "benchmarks/rpc-bench/load/buffers.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

/// What a stream's reader writes back after each batch of messages.
struct ReadReport {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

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
    return counts_;
  }

  /// Whole windows of stream messages remain when a run ends, and this lets them drain quickly.
  void skip_handler_time() { message_time_ = Duration::zero(); }

 private:
  void respond_slow_path(Request& request);
  Task<> read_stream(Request request);
  ReadReport read_batch(const Stream& stream, Bytes first, CallTag first_tag);

  Counts counts_;
  Endpoint& endpoint_;
  const Plan& plan_;
  WorkerHost& host_;
  DuplicateDetector duplicates_;
  SendBuffers buffers_;
  Duration message_time_ = plan_.handler_time;
  std::deque<Request> deferred_;
  /// Handlers on the library's worker threads hold this. Inline handlers need no lock.
  mutable std::mutex mutex_;
};

}  // namespace rpc::bench
