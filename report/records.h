// What a run measured, as plain data. `report.h` turns it into a report. A program other than
// rpc-bench fills in what it has and leaves the rest.
#pragma once

#include <librpc/endpoint.h>
#include <librpc/histogram.h>
#include <librpc/settings.h>
#include <librpc/stats.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rpc::bench {

/// The totals of one stretch of time, for one thread or several.
struct Tally {
  Duration elapsed{};
  std::uint64_t completed = 0;
  /// Request and response bytes of the completed calls.
  std::uint64_t payload_bytes = 0;
  std::uint64_t failed = 0;
  std::uint64_t corrupted = 0;
  std::uint64_t duplicated = 0;
  Histogram latency = {};
  Histogram rtt = {};
  Counters counters = {};
  /// Counted only where overload is expected: the calls made, and those that it cost.
  std::uint64_t offered = 0;
  std::uint64_t refused = 0;
  std::uint64_t missed_deadline = 0;

  bool counts_overload() const { return offered + refused + missed_deadline > 0; }

  /// Adds the tally of another thread over the same stretch.
  void merge(const Tally& other);

  /// What was counted after `earlier`, a copy of this tally. Levels keep their latest value.
  Tally since(const Tally& earlier) const;

  /// Each is 0 if no time has passed.
  double per_second(std::uint64_t count) const;
  double gbps(std::uint64_t bytes) const { return per_second(bytes) * 8e-9; }
};

/// One side of a session. Its times and counts cover the measured time.
struct SessionRecord {
  std::string peer = {};
  /// Whether the peer made it.
  bool accepted = false;
  /// Of the calls that this side completed.
  std::uint64_t payload_bytes = 0;
  SessionStats stats = {};
};

/// What kept a thread from running.
struct CpuWait {
  /// How long it was ready to run and did not, for any reason.
  Duration ready{};
  /// The length of the periods in which its process's CPU quota ran out.
  Duration throttled{};

  CpuWait operator-(const CpuWait& earlier) const {
    return {ready - earlier.ready, throttled - earlier.throttled};
  }
};

struct ThreadRecord {
  /// Each is negative if unknown.
  int cpu = -1;
  int cpu_numa_node = -1;
  int memory_numa_node = -1;
  /// Whether another thread of the run was put on the same CPU.
  bool shares_cpu = false;
  CpuWait cpu_wait = {};
  /// The kind of calls that it makes. Empty if it only serves.
  std::string traffic = {};
  /// The measured time. Failed, corrupted and duplicated calls count whenever they happened, and so
  /// does `direct_fallbacks`.
  Tally tally = {};
  /// Over the whole run, warm-up and drain included.
  std::uint64_t calls_made = 0;
  std::uint64_t calls_unanswered = 0;
  std::uint64_t requests_served = 0;
  /// Whether the handler of its calls never answers them.
  bool calls_are_deferred = false;
  std::string address = {};
  std::vector<Setting> settings = {};
  std::vector<Fact> facts = {};
  std::vector<SessionRecord> sessions = {};
};

struct ProcessRecord {
  int id = 0;
  std::vector<Fact> host = {};
  std::vector<Fact> build = {};
  std::uint64_t peak_rss_bytes = 0;
  std::vector<ThreadRecord> threads = {};
};

/// One point of the time series.
struct SamplePoint {
  /// When it ended, from the start of the measured time.
  Duration time{};
  Duration elapsed{};
  double rpcs_per_second = 0;
  double goodput_gbps = 0;
  double sent_gbps = 0;
  std::optional<Duration> latency_p50 = {};
  std::optional<Duration> latency_p99 = {};
  std::uint64_t retransmissions = 0;
  std::uint64_t rss_bytes = 0;
  /// Set if its threads handled requests and made no calls.
  std::optional<double> served_per_second = {};
};

enum class Source : std::uint8_t { kDefault, kAutomatic, kFile, kEnvironment, kFlag };

struct ConfigEntry {
  std::string name;
  /// Unset if it has no default and the run had no use for it.
  std::optional<Value> value = {};
  Source source = Source::kDefault;
};

/// What a bare echo reached on the same transport, between one pair of threads.
struct Baseline {
  /// The program that ran it, or "bare transport".
  std::string method;
  double rpcs_per_second = 0;
  double goodput_gbps = 0;
  std::optional<double> latency_p50_us = {};
  std::optional<double> latency_p99_us = {};
};

struct RunRecord {
  std::string workload;
  /// The program's own settings. Those that its endpoints read are added from the threads.
  std::vector<ConfigEntry> config = {};
  std::vector<ProcessRecord> processes = {};
  std::vector<SamplePoint> samples = {};
  /// What a simulated network counted. Empty on a real one.
  std::vector<Fact> network = {};
  std::optional<Baseline> baseline = {};
  /// Why the run was not clean.
  std::vector<std::string> errors = {};
};

/// The threads of `run` merged: all of them, or those that make one kind of calls. `elapsed` is
/// that of the threads that make calls, if there are any.
Tally total_of(const RunRecord& run, std::optional<std::string_view> traffic = {});

/// A quantile in microseconds. Nothing if there is no sample, or if it is 0: nothing takes no time,
/// and the library gives that for a round trip which it cannot tell from the time in the hosts.
std::optional<double> quantile_us(const Histogram& histogram, double fraction);

/// A record with the endpoint's address, settings and facts. Call it on the endpoint's thread.
ThreadRecord describe_endpoint(const Endpoint& endpoint);

/// The value of the fact or setting with this name, if there is one and it is a `T`.
template <typename T, typename Named>
std::optional<T> value_of(const std::vector<Named>& list, std::string_view name) {
  for (const Named& item : list) {
    if (item.name == name && std::holds_alternative<T>(item.value)) return std::get<T>(item.value);
  }
  return std::nullopt;
}

inline double to_us(Duration time) { return static_cast<double>(time.count()) / 1e3; }
inline double to_seconds(Duration time) { return static_cast<double>(time.count()) / 1e9; }

}  // namespace rpc::bench
