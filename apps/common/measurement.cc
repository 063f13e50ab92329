#include "apps/common/measurement.h"

#include <absl/strings/str_cat.h>

#include <cerrno>
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "report/environment.h"
#include "report/summary.h"

namespace apps {

using rpc::bench::Tally;

namespace {

/// A report shows the value that an automatic choice took, so "auto" is replaced by the mode in
/// use.
std::vector<rpc::Setting> settings_in_effect(const rpc::Endpoint& endpoint) {
  std::vector<rpc::Setting> settings = endpoint.settings();
  for (rpc::Setting& setting : settings) {
    if (setting.name != "security" || rpc::to_string(setting.value) != "auto") continue;
    setting.value = rpc::bench::value_of<std::string>(endpoint.facts(), "security").value();
    setting.source = rpc::SettingSource::kAutomatic;
  }
  return settings;
}

}  // namespace

std::string make_key(std::uint64_t number) {
  return absl::StrCat("k", absl::Dec(number, absl::kZeroPad10));
}

std::string make_value(std::uint64_t key_number, std::uint64_t version, std::size_t size) {
  std::string value = absl::StrCat(make_key(key_number), "v", version);
  value.resize(size, '.');
  return value;
}

Measurement::Measurement(std::string workload, rpc::Endpoint& endpoint, const RunOptions& options)
    : endpoint_(endpoint),
      options_(options),
      signals_([&endpoint] { endpoint.stop(); }),
      record_{.workload = std::move(workload), .config = options.config} {
  if (options.json.empty() || options.json == "-") return;
  report_file_.open(options.json);
  if (!report_file_) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + options.json);
  }
}

Tally& Measurement::add_traffic(std::string name) {
  return traffic_.emplace_back(rpc::bench::ThreadRecord{.traffic = std::move(name)}).tally;
}

void Measurement::run() {
  const auto run_for = [this](std::int64_t ms) {
    endpoint_.run_until([this] { return is_over(); }, std::chrono::milliseconds(ms));
  };
  const auto snapshot = [this] {
    const rpc::EndpointStats stats = endpoint_.stats();
    return Tally{.elapsed = endpoint_.now().time_since_epoch(),
                 .rtt = stats.rtt,
                 .counters = stats.counters};
  };
  run_for(options_.warmup_ms);
  const Tally before = snapshot();
  const rpc::bench::CpuWait waited_before = rpc::bench::thread_cpu_wait();
  is_measuring_ = true;
  run_for(options_.test_ms);
  is_measuring_ = false;
  is_over_ = true;

  const Tally change = snapshot().since(before);
  for (rpc::bench::ThreadRecord& traffic : traffic_) traffic.tally.elapsed = change.elapsed;
  traffic_.front().tally.merge(change);
  traffic_.front().cpu_wait = rpc::bench::thread_cpu_wait() - waited_before;
}

bool Measurement::is_over() const {
  return is_over_ || !record_.errors.empty() || signals_.was_signalled();
}

void Measurement::count(Tally& tally, rpc::Time started_at, std::size_t payload_bytes) const {
  if (!is_measuring_) return;
  ++tally.completed;
  tally.payload_bytes += payload_bytes;
  tally.latency.record(endpoint_.now() - started_at);
}

void Measurement::count_failure(Tally& tally, const absl::Status& status) {
  ++tally.failed;
  add_error(std::string(status.message()));
}

void Measurement::count_corruption(Tally& tally, std::string message) {
  ++tally.corrupted;
  add_error(std::move(message));
}

void Measurement::add_error(std::string message) {
  constexpr std::size_t kListedErrors = 10;
  if (record_.errors.size() < kListedErrors) record_.errors.push_back(std::move(message));
}

void Measurement::report(std::string_view conclusion) {
  rpc::bench::ProcessRecord process = rpc::bench::describe_process(0);
  const std::vector<int> cpus = rpc::bench::allowed_cpus();
  for (rpc::bench::ThreadRecord& traffic : traffic_) {
    traffic.cpu = cpus.size() == 1 ? cpus.front() : -1;
    traffic.address = endpoint_.address();
    traffic.settings = settings_in_effect(endpoint_);
    traffic.facts = endpoint_.facts();
    process.threads.push_back(std::move(traffic));
  }
  record_.processes.push_back(std::move(process));

  const rpc::bench::Json document = rpc::bench::build_report(record_);
  const bool is_stdout_taken = options_.json == "-";
  (is_stdout_taken ? std::cerr : std::cout) << rpc::bench::summarize(document) << conclusion;
  if (!options_.json.empty()) {
    std::ostream& out = is_stdout_taken ? std::cout : report_file_;
    out << rpc::bench::to_json_text(document) << std::flush;
    if (!out) throw std::runtime_error("cannot write " + options_.json);
  }
  if (!record_.errors.empty()) throw std::runtime_error(record_.errors.front());
}

}  // namespace apps
