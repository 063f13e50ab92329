// Three simulated servers and a client, for the tests of Channel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

/// Answers with its payload, and records the number in that.
inline constexpr MethodInfo kCount{10, "Count"};
inline constexpr MethodInfo kIdempotentHold{kHold, "Hold", kIdempotent};

struct Cluster : Testbed {
  explicit Cluster(const Setup& setup = {});
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  std::vector<std::string> addresses() const;
  /// A channel to every server, which has yet to connect.
  Channel channel_to_all(const ChannelOptions& options = {});
  /// A channel to every server, which has connected to them all.
  Channel open_channel(const ChannelOptions& options = {});
  /// A channel to the first server alone, which has yet to connect.
  Channel channel_to_first();
  /// Stops the first server for a second, and leaves time for a channel to reconnect.
  void restart_first();

  /// Has a server run `kCount`, after it has started or restarted.
  void serve_count(Node& node);
  /// How many requests each server has handled since this was last asked.
  std::array<std::size_t, 3> take_handled();
  /// The server that holds a request, which must be the only one.
  Node& holder();

  std::array<Node*, 3> servers{&server, &add_node(), &add_node()};
  /// How often `kCount` has run, for each number.
  std::vector<std::uint8_t> runs;
};

/// Keeps calls under way, each with a number of its own as its payload.
class Traffic {
 public:
  Traffic(Cluster& cluster, Channel channel, MethodInfo method, std::size_t window,
          CallOptions options = {});

  /// Makes no more calls, and runs until those under way have ended.
  void finish();

  std::size_t started = 0;
  std::size_t succeeded = 0;
  std::vector<Ending> failures;
  Histogram latency;

 private:
  void start_call();

  Cluster& cluster_;
  Channel channel_;
  MethodInfo method_;
  CallOptions options_;
  bool is_finishing_ = false;
};

}  // namespace rpc::test::behaviour
