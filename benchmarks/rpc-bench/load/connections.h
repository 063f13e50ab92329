// Opens the sessions of one worker, and reads their statistics.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/client.h"

namespace rpc::bench {

class Connections {
 public:
  Connections(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
      : endpoint_(endpoint),
        plan_(plan),
        thread_(plan.of(id)),
        host_(host),
        link_gbps_(value_of<double>(endpoint.facts(), "link_gbps").value_or(0)) {
    if (link_gbps_ <= 0) link_gbps_ = plan.assumed_link_gbps;
    endpoint.on_session_event([this](const SessionEvent& event) { on_event(event); });
  }

  /// `addresses` has one for each `ThreadPlan::index`. Reports `Stage::kConnected` when done.
  void connect(const std::vector<std::string>& addresses) {
    if (thread_.targets.empty()) return host_.reached(Stage::kConnected);
    for (const ThreadId target : thread_.targets) {
      target_addresses_.push_back(addresses.at(plan_.of(target).index));
    }
    const Traffic& traffic = plan_.traffic[thread_.traffic];
    active_ = traffic.sessions > 0 ? traffic.sessions : thread_.targets.size();
    wanted_ = active_ + traffic.idle_sessions;
    open_more();
  }

  /// The sessions that carry load.
  std::span<Flow> flows() { return std::span(opened_).first(std::min(active_, opened_.size())); }

  /// The totals so far of each flow, and then of each accepted session if `sends_most_bytes`.
  std::vector<SessionRecord> snapshot() {
    std::vector<SessionRecord> records;
    records.reserve(active_ + accepted_.size());
    for (const auto& [session, payload_bytes, target] : flows()) {
      records.push_back({target_addresses_[target], false, payload_bytes, session.stats()});
    }
    for (const Session& session : accepted_) {
      records.push_back({session.peer(), true, 0, session.stats()});
    }
    return records;
  }

  /// Ignores later session failures, which are normal while the peers shut down.
  void stop_watching() { watching_ = false; }

 private:
  /// More at once would overflow the peer's receive queue.
  static constexpr std::size_t kHandshakesAtOnce = 64;

  void open_more() {
    const SessionOptions options = options_for(plan_.traffic[thread_.traffic]);
    while (opened_.size() < std::min(wanted_, connected_ + kHandshakesAtOnce)) {
      // Each caller starts at a different target, which spreads those with few sessions evenly.
      const auto target =
          static_cast<std::uint32_t>((opened_.size() + thread_.index) % thread_.targets.size());
      opened_.push_back({endpoint_.connect(target_addresses_[target], options), 0, target});
    }
  }

  void on_event(const SessionEvent& event) {
    if (!watching_) return;
    if (event.kind == SessionEvent::Kind::kFailed && !event.accepted) {
      stop_watching();
      const auto flow = std::ranges::find(opened_, event.session, &Flow::session);
      const std::string peer =
          flow == opened_.end()
              ? event.session.peer()
              : "process " + std::to_string(thread_.targets[flow->target].process);
      host_.failed("a session to " + peer + " failed: " + std::string(event.status.message()));
    }
    if (event.kind != SessionEvent::Kind::kConnected) return;
    if (!event.accepted) {
      if (++connected_ == wanted_) host_.reached(Stage::kConnected);
      open_more();
    } else if (thread_.sends_most_bytes) {
      accepted_.push_back(event.session);
      const SessionOptions options = options_for(plan_.traffic.front());
      if (options.rate_limit_gbps == 0) return;
      const absl::Status status = event.session.configure(options);
      if (!status.ok()) host_.failed(std::string(status.message()));
    }
  }

  SessionOptions options_for(const Traffic& traffic) const {
    const double throttled = traffic.link_share * link_gbps_;
    const double given = plan_.rate_limit_gbps;
    return {.rate_limit_gbps = throttled > 0 && given > 0 ? std::min(throttled, given)
                                                          : std::max(throttled, given)};
  }

  Endpoint& endpoint_;
  const Plan& plan_;
  const ThreadPlan& thread_;
  WorkerHost& host_;
  double link_gbps_;

  std::vector<std::string> target_addresses_;
  /// The first `active_` of the `wanted_` sessions carry load, and the rest stay idle.
  std::vector<Flow> opened_;
  std::size_t active_ = 0;
  std::size_t wanted_ = 0;
  std::size_t connected_ = 0;
  std::vector<Session> accepted_;
  bool watching_ = true;
};

}  // namespace rpc::bench
