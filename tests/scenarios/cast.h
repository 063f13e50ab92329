// The hosts of a scenario, each with settings of its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "librpc/rpc.h"
#include "tests/scenarios/ledger.h"
#include "tests/scenarios/stage.h"

namespace rpc::test::scenarios {

struct KnownSession {
  Session session;
  SessionEnd* end = nullptr;
  bool has_ended = false;
};

struct KnownCall {
  Session session;
  CallId id;
  CallRecord* record;
};

struct Member {
  const std::string& address() const { return host.address(); }
  Endpoint* endpoint() const { return host.endpoint(); }
  /// The host's clock, which runs ahead of the network's while it is stalled.
  Time now() const {
    return std::max(endpoint() != nullptr ? endpoint()->now() : Time(), network.now());
  }

  /// The value of a numeric setting, if the scenario chose one.
  std::optional<std::uint64_t> setting(const std::string& name) const;

  void stall(Duration time, FaultLog& faults);

  const sim::Network& network;
  sim::Host& host;
  Options options;
  /// The time of a pass that receives a full burst and fills the transmit queue.
  Duration busy_pass = {};
  /// When its latest stall ends.
  Time free_since = {};
  /// The largest message that travels in one packet, and the size of a larger one's pieces.
  std::size_t unfragmented_bytes = 0;
  std::size_t fragment_bytes = 0;
  std::size_t deferred_requests = 0;
  /// Those that the Tamperer has sent to its present endpoint, which may count them as malformed.
  std::uint64_t garbled_datagrams = 0;
  std::vector<KnownSession> sessions = {};
  /// Its latest calls, ended or not.
  std::deque<KnownCall> calls = {};
};

using Cast = std::deque<Member>;

/// Adds a host to the network, and does not start it. Its settings reach no bound that fails calls.
Member any_member(Stage& stage, std::int64_t max_message_bytes);

/// Gives the member some bounds that are low enough to be reached.
void lower_some_bounds(Stage& stage, Member& member, FaultLog& faults);

std::string any_controller(Dice& dice);

}  // namespace rpc::test::scenarios
