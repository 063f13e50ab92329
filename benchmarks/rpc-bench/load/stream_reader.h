// The reading half of the stream workload.
#pragma once

#include <librpc/coroutine.h>

#include <cstdint>

#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"
#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

/// What a reader writes back after each batch of messages.
struct ReadReport {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

/// Reads streams to their ends. A request holds the tag of its stream's first message, and the tags
/// of the rest count up from there.
class StreamReader {
 public:
  StreamReader(Endpoint& endpoint, const Plan& plan, WorkerHost& host)
      : endpoint_(endpoint), host_(host), verify_(plan.verify), handler_time_(plan.handler_time) {}

  Task<> read(Request request);

  /// Whole windows of messages remain when a run ends, and this lets them drain quickly.
  void skip_handler_time() { handler_time_ = Duration::zero(); }

  std::uint64_t messages() const { return messages_; }
  /// The messages that were out of order or had wrong bytes.
  std::uint64_t corrupted() const { return corrupted_; }

 private:
  ReadReport read_batch(const Stream& stream, Bytes first, CallTag first_tag);

  Endpoint& endpoint_;
  WorkerHost& host_;
  const bool verify_;
  Duration handler_time_;
  std::uint64_t messages_ = 0;
  std::uint64_t corrupted_ = 0;
};

}  // namespace rpc::bench
