// Opens the sessions of one worker, and reads their statistics.
#pragma once

#include <librpc/endpoint.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"

namespace rpc::bench {

class Connections {
 public:
  Connections(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host);

  /// `addresses` has one for each `ThreadPlan::index`. Reports `Stage::kConnected` when done.
  void connect(const std::vector<std::string>& addresses);

  std::span<Flow> flows() { return flows_; }

  /// The totals so far of each flow, and then of each accepted session if `sends_most_bytes`.
  std::vector<SessionRecord> snapshot() const;

  /// Ignores later session failures, which are normal while the peers shut down.
  void stop_watching() { watching_ = false; }

 private:
  void open_more();
  void on_event(const SessionEvent& event);
  SessionOptions options_for(const Traffic& traffic) const;

  Endpoint& endpoint_;
  const Plan& plan_;
  const ThreadPlan& thread_;
  WorkerHost& host_;
  double link_gbps_;

  std::vector<std::string> target_addresses_;
  std::size_t wanted_flows_ = 0;
  std::size_t wanted_ = 0;
  std::size_t connected_ = 0;
  std::vector<Flow> flows_;
  std::vector<Flow> idle_;
  std::vector<Session> accepted_;
  bool watching_ = true;
};

}  // namespace rpc::bench
