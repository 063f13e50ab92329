#include "report/report.h"

#include <map>

#include "report/sessions.h"

namespace rpc::bench {
namespace {

// A thread may have a million sessions. The percentiles in the results still cover them all.
constexpr std::size_t kListedSessions = 64;

Json value_json(const Value& value) {
  return std::visit([](const auto& plain) { return Json(plain); }, value);
}

Json known_or_null(std::int64_t index) { return index >= 0 ? Json(index) : Json(); }

template <typename Named>
Json object_of(const std::vector<Named>& list) {
  Json object = Json::object();
  for (const Named& item : list) object[item.name] = value_json(item.value);
  return object;
}

Json transport_json(const std::vector<Fact>& facts) {
  Json object = object_of(facts);
  // The library reports an unknown link speed as 0.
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
  // A congestion controller reads its settings only when a session connects, so a single thread
  // may not have read them all.
  for (const ThreadRecord* thread : run.threads()) {
    for (const Setting& setting : thread->settings) {
      ConfigEntry& entry = entries[setting.name];
      if (!entry.value) entry = {setting.name, setting.value, source_of(setting.source)};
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
  // The library records 0 for a round trip that is too short to separate from time in the hosts.
  const auto unless_zero = [](double time) { return time > 0 ? Json(time) : Json(); };
  const auto at = [&](double fraction) { return unless_zero(to_us(histogram.quantile(fraction))); };
  const double count = std::max(1.0, static_cast<double>(histogram.count()));
  return {{"min", at(0)},
          {"p50", at(0.5)},
          {"p90", at(0.9)},
          {"p99", at(0.99)},
          {"p999", at(0.999)},
          {"max", at(1)},
          {"mean", unless_zero(to_us(histogram.sum()) / count)},
          {"count", histogram.count()}};
}

Json counters_json(const Counters& counters) {
  Json object;
  for (const CounterSpec& spec : counter_specs()) object[spec.name] = counters.*spec.field;
  return object;
}

Json session_json(const SessionRecord& session, const Tally& thread) {
  const SessionStats& stats = session.stats;
  Json object = {{"peer", session.peer},
                 {"accepted", session.accepted},
                 {"cc", stats.cc},
                 {"max_datagram_bytes", stats.max_datagram_bytes},
                 {"max_message_bytes", stats.max_message_bytes},
                 {"slots", stats.slots},
                 {"max_window_bytes", stats.max_window_bytes},
                 {"min_rtt_us", to_us(stats.min_rtt)},
                 {"bytes_sent", stats.bytes_sent},
                 {"retransmissions", stats.retransmissions}};
  for (const SessionFigure& figure : session_figures())
    object[figure.name] = figure.of(session, thread);
  return object;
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
  Json traffic = Json::object();
  for (const std::string_view name : run.traffic_names()) {
    traffic[name] = tally_json(total_of(run, name));
    traffic[name]["fairness"] = fairness(run, name);
  }
  Json results = tally_json(total);
  results["fairness"] = traffic.empty() ? Json() : traffic.front()["fairness"];
  results["traffic"] = std::move(traffic);
  results["sessions"] = session_percentiles(run);
  results["counters"] = counters_json(total.counters);
  Json& buckets = results["latency_histogram_ns"] = Json::array();
  for (const Histogram::Bucket& bucket : total.latency.buckets()) {
    buckets.push_back({bucket.lowest.count(), bucket.highest.count(), bucket.count});
  }
  return results;
}

}  // namespace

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

Json build_report(const RunRecord& run) {
  const Json config = config_json(run);
  Json common_settings = Json::object();
  for (const auto& [name, entry] : config.items()) common_settings[name] = entry["value"];
  Json processes = Json::array();
  for (const ProcessRecord& process : run.processes)
    processes.push_back(process_json(process, common_settings));
  return {{"schema_version", kSchemaVersion},
          {"workload", run.workload},
          {"errors", run.errors},
          {"findings", find_limits(run)},
          {"results", results_json(run)},
          {"baseline", nullptr},
          {"network", run.network.empty() ? Json() : object_of(run.network)},
          {"samples", Json::array()},
          {"config", config},
          {"processes", std::move(processes)}};
}

}  // namespace rpc::bench
