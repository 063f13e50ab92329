#include "benchmarks/rpc-bench/load/connections.h"

#include <algorithm>

namespace rpc::bench {
namespace {

// More at once would overflow the peer's receive queue.
constexpr std::size_t kHandshakesAtOnce = 64;

}  // namespace

Connections::Connections(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
    : endpoint_(endpoint),
      plan_(plan),
      thread_(plan.of(id)),
      host_(host),
      link_gbps_(value_of<double>(endpoint.facts(), "link_gbps").value_or(0)) {
  if (link_gbps_ <= 0) link_gbps_ = plan.assumed_link_gbps;
  endpoint.on_session_event([this](const SessionEvent& event) { on_event(event); });
}

void Connections::connect(const std::vector<std::string>& addresses) {
  if (thread_.targets.empty()) return host_.reached(Stage::kConnected);
  for (const ThreadId target : thread_.targets) {
    target_addresses_.push_back(addresses.at(plan_.of(target).index));
  }
  const Traffic& traffic = plan_.traffic[thread_.traffic];
  wanted_flows_ = traffic.sessions > 0 ? traffic.sessions : thread_.targets.size();
  wanted_ = wanted_flows_ + traffic.idle_sessions;
  open_more();
}

void Connections::open_more() {
  const SessionOptions options = options_for(plan_.traffic[thread_.traffic]);
  const std::size_t limit = std::min(wanted_, connected_ + kHandshakesAtOnce);
  for (std::size_t opened = flows_.size() + idle_.size(); opened < limit; ++opened) {
    // Each caller starts at a different target, which spreads those with few sessions evenly.
    const auto target =
        static_cast<std::uint32_t>((opened + thread_.index) % thread_.targets.size());
    (opened < wanted_flows_ ? flows_ : idle_)
        .push_back({endpoint_.connect(target_addresses_[target], options), 0, target});
  }
}

void Connections::on_event(const SessionEvent& event) {
  if (!watching_) return;
  if (event.kind == SessionEvent::Kind::kFailed && !event.accepted) {
    stop_watching();
    std::string peer = event.session.peer();
    for (const std::vector<Flow>* list : {&flows_, &idle_}) {
      const auto flow = std::ranges::find(*list, event.session, &Flow::session);
      if (flow == list->end()) continue;
      peer = "process " + std::to_string(thread_.targets[flow->target].process);
    }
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

SessionOptions Connections::options_for(const Traffic& traffic) const {
  const double throttled = traffic.link_share * link_gbps_;
  const double given = plan_.rate_limit_gbps;
  return {.rate_limit_gbps =
              throttled > 0 && given > 0 ? std::min(throttled, given) : std::max(throttled, given)};
}

std::vector<SessionRecord> Connections::snapshot() const {
  std::vector<SessionRecord> records;
  records.reserve(flows_.size() + accepted_.size());
  for (const Flow& flow : flows_) {
    records.push_back(
        {target_addresses_[flow.target], false, flow.payload_bytes, flow.session.stats()});
  }
  for (const Session& session : accepted_)
    records.push_back({session.peer(), true, 0, session.stats()});
  return records;
}

}  // namespace rpc::bench
