#include "benchmarks/rpc-bench/load/worker.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace rpc::bench {
namespace {

void subtract_totals(SessionRecord& session, const SessionRecord& earlier) {
  session.payload_bytes -= earlier.payload_bytes;
  session.stats.rate_limited -= earlier.stats.rate_limited;
  session.stats.window_limited -= earlier.stats.window_limited;
  session.stats.grant_limited -= earlier.stats.grant_limited;
  session.stats.bytes_sent -= earlier.stats.bytes_sent;
  session.stats.retransmissions -= earlier.stats.retransmissions;
}

}  // namespace

Worker::Worker(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
    : endpoint_(endpoint),
      plan_(plan),
      thread_(plan.of(id)),
      host_(host),
      responder_(endpoint, plan, id, host),
      connections_(endpoint, plan, id, host) {
  if (thread_.targets.empty()) return;
  client_ = plan.traffic[thread_.traffic].is_stream ? make_stream_writer(plan, id, host)
                                                    : make_caller(endpoint, plan, id, host);
  client_->on_drained = [this] { on_drained(); };
}

void Worker::advance(const Advance& order) {
  if (order.stage == Stage::kConnected) connections_.connect(order.addresses);
  if (order.stage == Stage::kMeasured) start();
  if (order.stage == Stage::kDrained) stop(order.drain);
}

void Worker::start() {
  if (!plan_.measured && !thread_.quota) host_.reached(Stage::kMeasured);
  if (plan_.warmup == Duration::zero()) {
    begin_measuring();
  } else {
    endpoint_.run_after(plan_.warmup, [this] { begin_measuring(); });
  }
  if (!client_) return;
  if (thread_.leaves) endpoint_.run_after(*thread_.leaves, [this] { client_->allow(0); });
  if (thread_.joins == Duration::zero()) return client_->start(connections_.flows());
  endpoint_.run_after(thread_.joins, [this] { client_->start(connections_.flows()); });
}

void Worker::begin_measuring() {
  if (stopped_) return;
  measuring_ = true;
  if (thread_.quota && client_->tally().failed == 0) {
    client_->allow(*thread_.quota - std::min(*thread_.quota, client_->outstanding()));
  }
  measured_.sessions = connections_.snapshot();
  measured_.cpu_wait = host_.cpu_wait();
  at_last_sample_ = at_begin_ = totals();
  schedule_sample();
}

void Worker::schedule_sample() {
  Duration due = plan_.sample_interval * static_cast<std::int64_t>(samples_ + 1);
  if (plan_.measured) due = std::min(due, *plan_.measured);
  const Duration passed = endpoint_.now().time_since_epoch() - at_begin_.elapsed;
  endpoint_.run_after(std::max(due - passed, Duration::zero()), [this] { take_sample(); });
}

void Worker::take_sample() {
  if (stopped_) return;
  Tally now = totals();
  host_.sampled({.index = samples_++, .tally = now.since(at_last_sample_)});
  if (plan_.measured &&
      plan_.sample_interval * static_cast<std::int64_t>(samples_) >= *plan_.measured) {
    end_measuring(now);
    return host_.reached(Stage::kMeasured);
  }
  at_last_sample_ = std::move(now);
  schedule_sample();
}

void Worker::end_measuring(const Tally& now) {
  if (client_) client_->allow(0);
  if (!std::exchange(measuring_, false)) return;
  measured_.tally = now.since(at_begin_);
  measured_.cpu_wait = host_.cpu_wait() - measured_.cpu_wait;
  std::vector<SessionRecord> sessions = connections_.snapshot();
  for (std::size_t index = 0; index < measured_.sessions.size(); ++index) {
    subtract_totals(sessions[index], measured_.sessions[index]);
  }
  measured_.sessions = std::move(sessions);
}

void Worker::on_drained() {
  if (thread_.quota && measuring_) {
    end_measuring(totals());
    host_.reached(Stage::kMeasured);
  }
  if (stopped_ && !std::exchange(drained_, true)) host_.reached(Stage::kDrained);
}

void Worker::stop(Drain drain) {
  stopped_ = true;
  connections_.stop_watching();
  responder_.skip_handler_time();
  end_measuring(totals());
  if (!client_) return on_drained();
  if (client_->traffic().is_background) drain = Drain::kForget;
  if (drain == Drain::kWait && client_->outstanding() > 0) return;
  if (drain == Drain::kCountAsFailed)
    measured_.tally.failed = client_->tally().failed + client_->outstanding();
  if (drain != Drain::kWait) client_->abandon();
  on_drained();
}

Tally Worker::totals() const {
  Tally now = client_ ? client_->tally() : Tally();
  if (client_ && client_->traffic().expects_overload) now.offered = client_->made();
  EndpointStats stats = endpoint_.stats();
  now.counters = stats.counters;
  now.rtt = std::move(stats.rtt);
  now.elapsed = endpoint_.now().time_since_epoch();
  return now;
}

ThreadRecord Worker::record() const {
  const Tally now = totals();
  const Responder::Counts requests = responder_.counts();
  ThreadRecord record = measured_;
  record.address = endpoint_.address();
  record.settings = endpoint_.settings();
  record.facts = endpoint_.facts();
  record.tally.failed = std::max(record.tally.failed, now.failed);
  // A session that is denied direct transfers counts that only once, usually in the warm-up.
  record.tally.counters.direct_fallbacks = now.counters.direct_fallbacks;
  record.tally.corrupted = now.corrupted + requests.corrupted;
  record.tally.duplicated = requests.duplicated;
  record.requests_served = requests.served;
  if (client_) {
    record.traffic = client_->traffic().name;
    record.calls_are_deferred = client_->traffic().is_deferred;
    record.calls_made = client_->made();
    record.calls_unanswered = client_->made() - now.completed;
  }
  return record;
}

Options endpoint_options(SettingTexts settings, const Plan& plan, ThreadId id) {
  // With the same seed, every endpoint's --drop_prob would drop the same packet numbers.
  const std::uint64_t seed = plan.seed + static_cast<std::uint64_t>(plan.of(id).index);
  settings["seed"] = std::to_string(seed & std::numeric_limits<std::int64_t>::max());
  return {.settings = std::move(settings), .read_environment = false};
}

}  // namespace rpc::bench
