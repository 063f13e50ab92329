// The writing half of the stream workload.
#pragma once

#include <librpc/stream.h>

#include <deque>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

/// Keeps one stream full on each flow. A message counts once `StreamReader` confirms it.
class StreamWriter final : public Client {
 public:
  using Client::Client;

  void start(std::span<Flow> flows) override;
  std::uint64_t outstanding() const override { return made_ - tally_.completed; }

 private:
  struct OpenStream {
    ClientStream stream;
    Flow& flow;
    CallTag next_tag;
    /// The messages that the server has yet to confirm.
    std::uint64_t unread = 0;
  };

  void fill(OpenStream& open);
  void count(OpenStream& open, Bytes report);
  void on_end(const OpenStream& open, const absl::Status& status);
  void fail(const Flow& flow, const absl::Status& status);

  /// It has room for a tag even if the messages are too short to carry one.
  std::vector<std::byte> buffer_ =
      std::vector<std::byte>(traffic_.requests.largest + sizeof(CallTag));
  std::deque<OpenStream> streams_;
};

}  // namespace rpc::bench
