#include "report/report.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "report/findings.h"
#include "report/sessions.h"

namespace rpc::bench {
namespace {

// A thread may have 100,000. The percentiles in the results cover them all.
constexpr std::size_t kListedSessions = 64;

Json value_json(const Value& value) {
  return std::visit([](const auto& plain) { return Json(plain); }, value);
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json us_or_null(const std::optional<Duration>& time) { return time ? Json(to_us(*time)) : Json(); }
Json known_or_null(std::int64_t index) { return index >= 0 ? Json(index) : Json(); }

template <typename Named>
Json object_of(const std::vector<Named>& list) {
  Json object = Json::object();
  for (const Named& item : list) object[item.name] = value_json(item.value);
  return object;
}

// The library gives a link of unknown speed as 0.
Json transport_json(const std::vector<Fact>& facts) {
  Json object = object_of(facts);
  if (value_of<double>(facts, "link_gbps") == 0.0) object["link_gbps"] = nullptr;
  return object;
}

// The members of `object` that `common` lacks, or has with another value.
Json differences(const Json& object, const Json& common) {
  Json different = Json::object();
  for (const auto& [name, value] : object.items()) {
    if (!common.contains(name) || common[name] != value) different[name] = value;
  }
  return different;
}

Source source_of(SettingSource source) {
  if (source == SettingSource::kDefault) return Source::kDefault;
  return source == SettingSource::kEnvironment ? Source::kEnvironment : Source::kAutomatic;
}

Json config_json(const RunRecord& run) {
  std::map<std::string, ConfigEntry> entries;
  for (const ConfigEntry& entry : run.config) entries.emplace(entry.name, entry);
  // Controllers read their settings as sessions connect, so no one thread need have read them all.
  for (const ProcessRecord& process : run.processes) {
    for (const ThreadRecord& thread : process.threads) {
      for (const Setting& setting : thread.settings) {
        ConfigEntry& entry = entries[setting.name];
        if (!entry.value) entry = {setting.name, setting.value, source_of(setting.source)};
      }
    }
  }
  Json config = Json::object();
  for (const auto& [name, entry] : entries) {
    config[name] = {{"value", entry.value ? value_json(*entry.value) : Json()},
                    {"source", kSourceNames.at(static_cast<std::size_t>(entry.source))}};
  }
  return config;
}

Json percentiles_us(const Histogram& histogram) {
  const auto at = [&](double fraction) { return or_null(quantile_us(histogram, fraction)); };
  const auto count = static_cast<double>(histogram.count());
  const double sum_us = to_us(histogram.sum());
  return {{"min", at(0)},
          {"p50", at(0.5)},
          {"p90", at(0.9)},
          {"p99", at(0.99)},
          {"p999", at(0.999)},
          {"max", at(1)},
          {"mean", sum_us > 0 ? Json(sum_us / count) : Json()},
          {"count", histogram.count()}};
}

Json buckets_json(const Histogram& histogram) {
  Json buckets = Json::array();
  for (const Histogram::Bucket& bucket : histogram.buckets()) {
    buckets.push_back({bucket.lowest.count(), bucket.highest.count(), bucket.count});
  }
  return buckets;
}

Json tally_json(const Tally& tally) {
  const auto rate = [&](double value) { return tally.elapsed.count() > 0 ? Json(value) : Json(); };
  const Json overload = {
      {"refused", tally.refused},
      {"missed_deadline", tally.missed_deadline},
      {"offered_per_second", rate(tally.per_second(tally.offered))},
      {"refused_per_second", rate(tally.per_second(tally.refused))},
      {"missed_deadline_per_second", rate(tally.per_second(tally.missed_deadline))}};
  return {{"completed", tally.completed},
          {"failed", tally.failed},
          {"corrupted", tally.corrupted},
          {"duplicated", tally.duplicated},
          {"retransmissions", tally.counters.retransmissions},
          {"measured_seconds", to_seconds(tally.elapsed)},
          {"rpcs_per_second", rate(tally.per_second(tally.completed))},
          {"packets_per_second", rate(tally.per_second(tally.counters.packets_sent))},
          {"goodput_gbps", rate(tally.gbps(tally.payload_bytes))},
          {"sent_gbps", rate(tally.gbps(tally.counters.bytes_sent))},
          {"latency_us", percentiles_us(tally.latency)},
          {"rtt_us", percentiles_us(tally.rtt)},
          {"overload", tally.counts_overload() ? overload : Json()}};
}

Json counters_json(const Counters& counters) {
  Json object = Json::object();
  for (const CounterSpec& spec : counter_specs()) object[spec.name] = counters.*spec.field;
  return object;
}

Json session_json(const SessionRecord& session, const Tally& tally) {
  const SessionStats& stats = session.stats;
  return {{"peer", session.peer},
          {"accepted", session.accepted},
          {"cc", stats.cc},
          {"max_datagram_bytes", stats.max_datagram_bytes},
          {"max_message_bytes", stats.max_message_bytes},
          {"slots", stats.slots},
          {"max_window_bytes", stats.max_window_bytes},
          {"window_bytes", stats.window_bytes},
          {"rate_gbps", stats.rate_gbps > 0 ? Json(stats.rate_gbps) : Json()},
          {"goodput_gbps", session.accepted ? Json() : Json(tally.gbps(session.payload_bytes))},
          {"smoothed_rtt_us", to_us(stats.smoothed_rtt)},
          {"min_rtt_us", to_us(stats.min_rtt)},
          {"rate_limited_us", to_us(stats.rate_limited)},
          {"window_limited_us", to_us(stats.window_limited)},
          {"grant_limited_us", to_us(stats.grant_limited)},
          {"bytes_sent", stats.bytes_sent},
          {"retransmissions", stats.retransmissions}};
}

Json process_json(const ProcessRecord& process, const Json& common_settings) {
  const Json transport =
      process.threads.empty() ? Json::object() : transport_json(process.threads.front().facts);
  Json threads = Json::array();
  for (const ThreadRecord& thread : process.threads) {
    Json sessions = Json::array();
    for (const SessionRecord& session : thread.sessions) {
      if (sessions.size() < kListedSessions)
        sessions.push_back(session_json(session, thread.tally));
    }
    const auto device_node = value_of<std::int64_t>(thread.facts, "numa_node");
    threads.push_back({{"cpu", known_or_null(thread.cpu)},
                       {"cpu_numa_node", known_or_null(thread.cpu_numa_node)},
                       {"memory_numa_node", known_or_null(thread.memory_numa_node)},
                       {"device_numa_node", known_or_null(device_node.value_or(-1))},
                       {"address", thread.address},
                       {"traffic", thread.traffic.empty() ? Json() : Json(thread.traffic)},
                       {"config", differences(object_of(thread.settings), common_settings)},
                       {"transport", differences(transport_json(thread.facts), transport)},
                       {"results", tally_json(thread.tally)},
                       {"counters", counters_json(thread.tally.counters)},
                       {"session_count", thread.sessions.size()},
                       {"sessions", std::move(sessions)}});
  }
  return {{"id", process.id},
          {"host", object_of(process.host)},
          {"build", object_of(process.build)},
          {"transport", transport},
          {"peak_rss_bytes", process.peak_rss_bytes},
          {"threads", std::move(threads)}};
}

Json results_json(const RunRecord& run) {
  const Tally total = total_of(run);
  Json results = tally_json(total);
  results["fairness"] = nullptr;
  Json traffic = Json::object();
  for (const std::string_view name : traffic_names(run)) {
    Json& part = traffic[name] = tally_json(total_of(run, name));
    part["fairness"] = or_null(session_goodputs_gbps(run, name).fairness());
    if (traffic.size() == 1) results["fairness"] = part["fairness"];
  }
  results["traffic"] = std::move(traffic);
  for (const SessionFigure& figure : session_figures(run)) {
    const Distribution& values = figure.values;
    const auto at = [&](double fraction) {
      return values.size() > 0 ? Json(values.quantile(fraction)) : Json();
    };
    results["sessions"][figure.name] = {{"min", at(0)},   {"p5", at(0.05)},
                                        {"p50", at(0.5)}, {"p95", at(0.95)},
                                        {"max", at(1)},   {"count", values.size()}};
  }
  results["counters"] = counters_json(total.counters);
  results["latency_histogram_ns"] = buckets_json(total.latency);
  return results;
}

Json baseline_json(const Baseline& bare) {
  return {{"method", bare.method},
          {"rpcs_per_second", bare.rpcs_per_second},
          {"goodput_gbps", bare.goodput_gbps},
          {"latency_us",
           {{"p50", or_null(bare.latency_p50_us)}, {"p99", or_null(bare.latency_p99_us)}}}};
}

Json sample_json(const SamplePoint& point) {
  return {{"time_seconds", to_seconds(point.time)},
          {"measured_seconds", to_seconds(point.elapsed)},
          {"rpcs_per_second", point.rpcs_per_second},
          {"goodput_gbps", point.goodput_gbps},
          {"sent_gbps", point.sent_gbps},
          {"latency_us",
           {{"p50", us_or_null(point.latency_p50)}, {"p99", us_or_null(point.latency_p99)}}},
          {"retransmissions", point.retransmissions},
          {"rss_bytes", point.rss_bytes}};
}

}  // namespace

Json build_report(const RunRecord& run) {
  const Json config = config_json(run);
  Json common_settings = Json::object();
  for (const auto& [name, entry] : config.items()) common_settings[name] = entry["value"];

  Json report = {{"schema_version", kSchemaVersion},
                 {"workload", run.workload},
                 {"errors", run.errors},
                 {"findings", Json::array()},
                 {"results", results_json(run)},
                 {"baseline", run.baseline ? baseline_json(*run.baseline) : Json()},
                 {"network", run.network.empty() ? Json() : object_of(run.network)},
                 {"samples", Json::array()},
                 {"config", config},
                 {"processes", Json::array()}};
  for (const Finding& finding : find_limits(run)) {
    report["findings"].push_back({{"code", finding.code},
                                  {"message", finding.message},
                                  {"evidence", object_of(finding.evidence)}});
  }
  for (const SamplePoint& point : run.samples) report["samples"].push_back(sample_json(point));
  for (const ProcessRecord& process : run.processes) {
    report["processes"].push_back(process_json(process, common_settings));
  }
  return report;
}

Json parse_json(std::string_view text) {
  // Copying and printing a document recurse.
  constexpr int kMaxDepth = 32;
  return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kMaxDepth) throw std::runtime_error("it is nested too deeply");
    return true;
  });
}

std::string to_json_text(const Json& document) {
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string to_json_text(const RunRecord& run) { return to_json_text(build_report(run)); }

}  // namespace rpc::bench
