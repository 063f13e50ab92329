// What the apps' benchmarks share: their data, their clock and their report.
#pragma once

#include <absl/status/status.h>
#include <librpc/endpoint.h>

#include <cstdint>
#include <deque>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "apps/common/process.h"
#include "apps/common/sizes.h"
#include "report/records.h"

namespace apps {

struct RunOptions {
  std::int64_t test_ms = 3000;
  std::int64_t warmup_ms = 300;
  std::int64_t keys = 1'000'000;
  std::int64_t value_size = 32;
  std::string json = {};
  std::vector<rpc::bench::ConfigEntry> config = {};
};

/// A value must have room for the key and the version that `make_value` puts in it.
inline constexpr std::size_t kLeastValueBytes = 24;

/// Keys sort as their numbers do.
std::string make_key(std::uint64_t number);

/// A value begins with its key, so that a reader can check that it got the right one.
std::string make_value(std::uint64_t key_number, std::uint64_t version, std::size_t size);

/// One run of a benchmark's client. It has one thread, which the report lists once for each kind of
/// call.
class Measurement {
 public:
  /// Throws if the report file cannot be opened, so that no run is wasted.
  Measurement(std::string workload, rpc::Endpoint& endpoint, const RunOptions& options);

  /// The first kind is the workload's main one.
  rpc::bench::Tally& add_traffic(std::string name);

  /// Runs the endpoint through the warm-up and the measured time.
  void run();

  /// Whether the load should stop, because the time is up or after an error or a signal.
  bool is_over() const;

  /// Counts a call that has just succeeded, if the time is being measured.
  void count(rpc::bench::Tally& tally, rpc::Time started_at, std::size_t payload_bytes) const;
  void count_failure(rpc::bench::Tally& tally, const absl::Status& status);
  void count_corruption(rpc::bench::Tally& tally, std::string message);

  /// Prints the summary and then `conclusion`, and writes the report. Throws if the run had errors.
  void report(std::string_view conclusion);

 private:
  void add_error(std::string message);

  rpc::Endpoint& endpoint_;
  const RunOptions& options_;
  const StopOnSignal signals_;
  std::ofstream report_file_;
  rpc::bench::RunRecord record_;
  std::deque<rpc::bench::ThreadRecord> traffic_;
  bool is_measuring_ = false;
  bool is_over_ = false;
};

}  // namespace apps
