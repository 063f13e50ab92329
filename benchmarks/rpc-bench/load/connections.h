// The sessions of one thread: opening them, and their figures.
#pragma once

#include <librpc/endpoint.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

class Connections {
 public:
  Connections(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host);

  /// `addresses` has one for each `ThreadPlan::index`. Leads to `Stage::kConnected`.
  void connect(const std::vector<std::string>& addresses);

  std::span<Flow> flows() { return flows_; }

  /// Totals so far: the flows, then the accepted sessions if this side sends the bulk.
  std::vector<SessionRecord> snapshot() const;

  /// From now on, a session that fails is no news.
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
