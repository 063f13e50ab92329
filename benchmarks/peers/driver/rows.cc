#include "benchmarks/peers/driver/rows.h"

#include <algorithm>
#include <map>

namespace rpc::peers {
namespace {

Figure librpc_figure(const std::string& transport, const std::string& test, Metric metric) {
  return {"librpc " + transport + " " + test, metric};
}

// The tail, and the cost that must not grow with sessions or size.
void add_self_comparisons(std::list<Row>& rows, const std::string& transport) {
  const auto ours = [&](const char* test, Metric metric) {
    return librpc_figure(transport, test, metric);
  };
  const std::string bare = "bare " + transport + " latency";
  rows.push_back({transport + ".p99.own_p50",
                  {ours("latency", Metric::kP99Us), ours("latency", Metric::kP50Us)},
                  2,
                  Ratio{{bare, Metric::kP99Us}, Figure{bare, Metric::kP50Us}}});
  const std::string self = "librpc " + transport;
  rows.push_back(compare(transport, "beside_idle", "own_rate", self + " rate", 0.95));
  rows.push_back(compare(transport, "spread", "own_unpacked", self + " unpacked", 0.5));
  rows.push_back(compare(transport, "huge", "own_bulk", self + " bulk", 0.8));
  rows.back().allowance = {{"memcpy huge", Metric::kGbps}, Figure{"memcpy bulk", Metric::kGbps}};
  if (transport == "shm") {
    rows.push_back({"shm.shared_huge.own_small",
                    {ours("shared_huge", Metric::kP50Us), ours("shared_small", Metric::kP50Us)},
                    2});
  }
  rows.push_back(compare(transport, "stream", "own_rate", self + " rate", 1.5));
  rows.push_back(compare(transport, "channel_rate", "own_session", self + " session_rate", 0.9));
  rows.push_back(compare(transport, "blocking_latency", "grpc", "gRPC tcp blocking", 0.25));
  rows.push_back(compare(transport, "proto_latency", "grpc", "gRPC tls proto_latency", 0.25));
  rows.push_back(compare(transport, "proto_rate", "grpc", "gRPC tls proto_rate", 20));
  rows.push_back(compare(transport, "sealed_latency", "own_latency", self + " latency"));
  rows.push_back(compare(transport, "sealed_rate", "own_rate", self + " rate"));
  if (transport != "shm") rows.back().target = 0.8;
  rows.push_back(compare(transport, "sealed_bulk", "own_bulk", self + " bulk"));
  if (transport == "udp") rows.back().target = 0.7;
  if (transport != "dpdk")
    rows.push_back({transport + ".idle", {ours("idle", Metric::kCpuPercent)}, 1});
}

}  // namespace

bool Row::less_is_better() const {
  return ratio.ours.metric != Metric::kMillionsPerSecond && ratio.ours.metric != Metric::kGbps;
}

std::vector<std::string> Row::contenders() const {
  std::vector<std::string> names;
  const auto add = [&names](const Figure& figure) {
    if (std::ranges::count(names, figure.contender) == 0) names.push_back(figure.contender);
  };
  for (const std::optional<Ratio>& each : {std::optional(ratio), allowance}) {
    if (each) add(each->ours);
    if (each && each->theirs) add(*each->theirs);
  }
  return names;
}

Row compare(const std::string& transport, const std::string& test, const std::string& reference,
            const std::string& contender, std::optional<double> target) {
  Metric metric = Metric::kMillionsPerSecond;
  if (test.ends_with("latency")) metric = Metric::kP50Us;
  if (test.ends_with("bulk") || test == "huge") metric = Metric::kGbps;
  return {transport + "." + test + "." + reference,
          {librpc_figure(transport, test, metric), Figure{contender, metric}},
          target};
}

Row other_row(const std::string& transport, const std::string& test, const std::string& label,
              const std::string& contender) {
  // eRPC is no part of this build, so its rows exist only when the user supplies it.
  static const std::map<std::string, double> targets = {
      {"dpdk.latency.erpc", 1},         {"dpdk.rate.erpc", 4},
      {"dpdk.rate_256.erpc", 2},        {"dpdk.unpacked.erpc", 1.05},
      {"dpdk.unpacked_256.erpc", 1.05}, {"dpdk.bulk.erpc", 1.25},
      {"dpdk.sealed_rate.erpc", 2}};
  Row row = compare(transport, test, label, contender);
  if (targets.contains(row.name)) row.target = targets.at(row.name);
  return row;
}

std::list<Row> standard_rows() {
  std::list<Row> rows = {
      compare("dpdk", "latency", "bare", "bare dpdk latency", 1.15),
      compare("dpdk", "rate", "bare", "bare dpdk rate", 2),
      compare("dpdk", "rate", "bare_packed", "bare dpdk packed"),
      compare("dpdk", "unpacked", "bare", "bare dpdk rate", 0.8),
      compare("dpdk", "rate_256", "bare", "bare dpdk rate_256"),
      compare("dpdk", "unpacked_256", "bare", "bare dpdk rate_256"),
      compare("dpdk", "bulk", "bare", "bare dpdk bulk", 0.85),

      compare("shm", "latency", "ucx", "UCX shm latency", 1),
      compare("shm", "latency", "bare", "bare shm latency"),
      compare("shm", "rate", "ucx", "UCX shm rate", 2.5),
      compare("shm", "rate", "bare", "bare shm rate"),
      compare("shm", "unpacked", "ucx", "UCX shm rate"),
      compare("shm", "rate_256", "bare", "bare shm rate_256"),
      compare("shm", "unpacked_256", "bare", "bare shm rate_256"),
      compare("shm", "rate_4096", "bare", "bare shm rate_4096"),
      compare("shm", "bulk", "ucx", "UCX shm bulk", 2),
      compare("shm", "bulk", "bare", "bare shm bulk"),

      compare("udp", "latency", "bare", "bare udp latency", 1.1),
      compare("udp", "latency", "ucx", "UCX tcp latency", 1),
      compare("udp", "latency", "grpc", "gRPC tcp latency"),
      compare("udp", "rate", "bare_packed", "bare udp packed", 0.75),
      compare("udp", "rate", "ucx", "UCX tcp rate"),
      compare("udp", "rate", "grpc", "gRPC tcp rate"),
      compare("udp", "unpacked", "bare", "bare udp rate"),
      compare("udp", "rate_256", "bare", "bare udp rate_256"),
      compare("udp", "unpacked_256", "bare", "bare udp rate_256"),
      compare("udp", "rate_4096", "grpc", "gRPC tcp rate_4096"),
      compare("udp", "bulk", "bare", "bare udp bulk", 0.9),
      compare("udp", "bulk", "ucx", "UCX tcp bulk"),
      compare("udp", "bulk", "grpc", "gRPC tcp bulk"),
  };
  for (const char* transport : {"dpdk", "shm", "udp"}) add_self_comparisons(rows, transport);
  return rows;
}

}  // namespace rpc::peers
