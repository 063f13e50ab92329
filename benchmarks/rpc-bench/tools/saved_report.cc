#include "benchmarks/rpc-bench/tools/saved_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "benchmarks/rpc-bench/config/text_file.h"
#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {
namespace {

constexpr std::size_t kExcerptProcesses = 8;
constexpr int kMaxDepth = 32;

std::optional<Value> value_in(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return as_saved(json.get<double>());
  if (json.is_string()) return json.get<std::string>();
  return std::nullopt;
}

std::optional<double> number_in(const Value& value) {
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  return std::nullopt;
}

// Arrays are left out. A null member becomes empty text, so that a table keeps its column.
void flatten(const Json& json, const std::string& name, std::vector<Fact>& flat) {
  if (std::optional<Value> value = value_in(json)) flat.push_back({name, *std::move(value)});
  if (!json.is_object()) return;
  for (const auto& [key, member] : json.items()) {
    const std::string path = name.empty() ? key : fmt::format("{}.{}", name, key);
    if (member.is_null()) flat.push_back({path, std::string()});
    flatten(member, path, flat);
  }
}

const Json& member_or_null(const Json& object, const char* name) {
  static const Json null;
  return object.contains(name) ? object.at(name) : null;
}

std::map<std::string, std::string> environment_of(const Json& processes) {
  std::vector<Fact> flat;
  for (const Json& process : processes) {
    for (const char* part : {"host", "build", "transport"}) flatten(process.at(part), part, flat);
    for (const Json& thread : process.at("threads")) {
      flatten(member_or_null(thread, "transport"), "transport", flat);
      flatten(member_or_null(thread, "config"), "thread.config", flat);
      for (const char* name : {"cpu", "cpu_numa_node", "memory_numa_node", "device_numa_node"}) {
        flatten(member_or_null(thread, name), fmt::format("thread.{}", name), flat);
      }
      for (const Json& session : member_or_null(thread, "sessions")) {
        for (const char* name :
             {"max_datagram_bytes", "max_message_bytes", "slots", "max_window_bytes"}) {
          flatten(member_or_null(session, name), fmt::format("session.{}", name), flat);
        }
      }
    }
  }
  std::map<std::string, std::set<std::string>> distinct;
  for (const auto& [name, value] : flat) {
    // A thread's seed follows from the run's, and ports change in every run, so both are noise.
    if (name == "thread.config.seed") continue;
    const std::string text = to_string(value);
    const bool has_port = name.ends_with(".address") || name.ends_with(".bound_address");
    distinct[name].insert(has_port ? text.substr(0, text.rfind(':')) : text);
  }
  std::map<std::string, std::string> environment;
  for (const auto& [name, values] : distinct) {
    environment[name] = fmt::format("{}", fmt::join(values, ", "));
  }
  return environment;
}

SavedReport read_document(Json document) {
  const Json& version = document.at("schema_version");
  if (version != kSchemaVersion) {
    throw BadUsage("its schema_version is {}, and this rpc-bench reads {}", version.dump(),
                   kSchemaVersion);
  }
  SavedReport report;
  report.workload = document.at("workload").get<std::string>();
  for (const Json& error : member_or_null(document, "errors")) {
    report.errors.push_back(error.get<std::string>());
  }
  for (const Json& finding : document.at("findings")) {
    report.finding_codes.push_back(finding.at("code").get<std::string>());
  }
  for (const auto& [name, entry] : document.at("config").items()) {
    const auto source = std::ranges::find(kSourceNames, entry.at("source").get<std::string>());
    if (source == kSourceNames.end()) throw BadUsage("the source of {} is unknown", name);
    report.config.push_back(
        {name, value_in(entry.at("value")), static_cast<Source>(source - kSourceNames.begin())});
  }
  flatten(document.at("results"), "", report.results);
  for (const char* part : {"network", "baseline"}) {
    flatten(member_or_null(document, part), part, report.results);
  }
  std::vector<Fact> points;
  for (const Json& sample : member_or_null(document, "samples")) flatten(sample, "", points);
  for (const auto& [name, value] : points) {
    if (const std::optional<double> number = number_in(value)) {
      report.series[name].push_back(*number);
    }
  }
  // This is a count and not a rate, so the samples' spread says nothing about that of the total.
  report.series.erase("retransmissions");
  Json& processes = document.at("processes");
  report.environment = environment_of(processes);
  while (processes.size() > kExcerptProcesses) processes.erase(processes.size() - 1);
  report.excerpt = to_json_text(document, -1);
  return report;
}

}  // namespace

std::optional<double> SavedReport::result(const std::string& name) const {
  for (const auto& [key, value] : results) {
    if (key == name) return number_in(value);
  }
  return std::nullopt;
}

Value as_saved(const Value& value) {
  const auto* real = std::get_if<double>(&value);
  if (real == nullptr || *real != std::trunc(*real) || std::abs(*real) >= 0x1p63) return value;
  return static_cast<std::int64_t>(*real);
}

SavedReport parse_report(const std::string& path, const std::string& text) try {
  // Copying and printing a document recurse, so deep nesting could overflow the stack.
  SavedReport report = read_document(Json::parse(text, [](int depth, auto /*event*/, const Json&) {
    return depth <= kMaxDepth ? true : throw std::runtime_error("it is nested too deeply");
  }));
  report.path = path;
  return report;
} catch (const std::exception& error) {
  // The JSON library's messages start with a code in brackets, which does not help the user.
  std::string_view cause = error.what();
  if (cause.starts_with('[')) cause.remove_prefix(cause.find("] ") + 2);
  throw BadUsage("{}: not a report of rpc-bench: {}", path, cause);
}

std::vector<SavedReport> load_reports(const std::string& path) {
  std::set<std::string> files;
  std::error_code unknown;
  if (!std::filesystem::is_directory(path, unknown)) files.insert(path);
  for (const auto& entry : std::filesystem::directory_iterator(path, unknown)) {
    if (entry.path().extension() == ".json") files.insert(entry.path());
  }
  if (files.empty()) throw BadUsage("{} holds no .json file", path);
  std::vector<SavedReport> reports;
  reports.reserve(files.size());
  for (const std::string& file : files) reports.push_back(parse_report(file, read_text_file(file)));
  return reports;
}

}  // namespace rpc::bench
