#include "lib/service/server_stats.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "librpc/prometheus.h"

namespace rpc::detail {
namespace {

/// Statistics are needed most when a thread is stuck, so the wait for a thread's report is limited.
constexpr Duration kReportTimeout = std::chrono::seconds(1);

EndpointStats sum_of_reports(const std::deque<Shard>& shards) {
  EndpointStats sum;
  for (const Shard& shard : shards) sum.merge(shard.last_stats());
  return sum;
}

/// Posts a task that makes `shard` report. The task holds `keep_alive` until it has run or been
/// dropped.
void ask_for_report(Shard& shard, std::shared_ptr<void> keep_alive) {
  shard.post_if_serving([&shard, keep_alive = std::move(keep_alive)] {
    if (shard.is_serving()) shard.report_stats();
  });
}

/// Answers a metrics request when the last reference to it is dropped, unless `send` was called
/// earlier.
class MetricsAnswer {
 public:
  MetricsAnswer(const std::deque<Shard>& shards, Request request)
      : shards_(shards), request_(std::move(request)) {}
  MetricsAnswer(const MetricsAnswer&) = delete;
  MetricsAnswer& operator=(const MetricsAnswer&) = delete;
  ~MetricsAnswer() { send(); }  // NOLINT(bugprone-exception-escape): it answers only once.

  void send() {
    if (!std::exchange(is_sent_, true)) {
      request_.respond(as_bytes(to_prometheus(sum_of_reports(shards_))));
    }
  }

 private:
  const std::deque<Shard>& shards_;
  Request request_;
  bool is_sent_ = false;
};

}  // namespace

EndpointStats gather_stats(std::deque<Shard>& shards, ServerPlatform& platform) {
  const Time give_up_at = platform.now() + kReportTimeout;
  std::vector<std::pair<Shard*, std::uint64_t>> awaited;
  for (Shard& shard : shards) {
    if (!platform.owns(shard)) awaited.emplace_back(&shard, shard.reports());
  }
  for (const auto& [shard, reports] : awaited) ask_for_report(*shard, nullptr);
  while (true) {
    // Report on every iteration, since another server thread may be in this function, waiting for
    // this thread's report.
    for (Shard& shard : shards) {
      if (platform.owns(shard) && shard.is_serving()) shard.report_stats();
    }
    std::erase_if(awaited,
                  [](const auto& entry) { return !entry.first->is_report_pending(entry.second); });
    constexpr Duration kPause = std::chrono::microseconds(50);
    if (awaited.empty() || platform.now() >= give_up_at || !platform.sleep(kPause)) {
      return sum_of_reports(shards);
    }
  }
}

Handler metrics_handler(std::deque<Shard>& shards, Endpoint& endpoint) {
  return [&shards, &endpoint](Request request) {
    const auto answer = std::make_shared<MetricsAnswer>(shards, std::move(request));
    for (Shard& shard : shards) ask_for_report(shard, answer);
    endpoint.run_after(kReportTimeout, [unsent = std::weak_ptr(answer)] {
      if (const auto late = unsent.lock()) late->send();
    });
  };
}

}  // namespace rpc::detail
