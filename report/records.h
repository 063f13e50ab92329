// What a run measured, as plain data. report.h turns it into a report. A program fills in the
// members that it can measure and leaves the others at their defaults.
#pragma once

#include <librpc/histogram.h>
#include <librpc/settings.h>
#include <librpc/stats.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rpc::bench {

/// The totals of one interval, for one thread or several.
struct Tally {
  Duration elapsed{};
  std::uint64_t completed = 0;
  /// The request and response bytes of the completed calls.
  std::uint64_t payload_bytes = 0;
  std::uint64_t failed = 0;
  std::uint64_t corrupted = 0;
  std::uint64_t duplicated = 0;
  Histogram latency = {};
  Histogram rtt = {};
  Counters counters = {};
  /// These three are counted only for traffic that expects overload.
  std::uint64_t offered = 0;
  std::uint64_t refused = 0;
  std::uint64_t missed_deadline = 0;

  bool counts_overload() const { return offered + refused + missed_deadline > 0; }

  /// Adds another thread's totals for the same interval.
  void merge(const Tally& other);

  /// What was counted after the snapshot `earlier`. Gauges keep their latest value.
  Tally since(const Tally& earlier) const;

  /// Both rates are 0 if no time has passed.
  double per_second(std::uint64_t count) const;
  double gbps(std::uint64_t bytes) const { return per_second(bytes) * 8e-9; }
};

/// One side of a session, over the measured time.
struct SessionRecord {
  std::string peer = {};
  /// True on the server's side.
  bool accepted = false;
  /// The request and response bytes of the calls that this side completed.
  std::uint64_t payload_bytes = 0;
  SessionStats stats = {};
};

/// The time for which a thread was kept off its CPU.
struct CpuWait {
  /// How long it was runnable but not running.
  Duration ready{};
  /// The total length of the periods in which its cgroup's CPU quota ran out.
  Duration throttled{};

  CpuWait operator-(const CpuWait& earlier) const {
    return {ready - earlier.ready, throttled - earlier.throttled};
  }
};

struct ThreadRecord {
  /// The CPU and the NUMA nodes are negative if unknown.
  int cpu = -1;
  int cpu_numa_node = -1;
  int memory_numa_node = -1;
  /// Whether another thread of the run was pinned to the same CPU.
  bool shares_cpu = false;
  CpuWait cpu_wait = {};
  /// The name of the traffic that it sends, or empty if it only serves.
  std::string traffic = {};
  /// Covers the measured time, but faults and `direct_fallbacks` count whenever they happened.
  Tally tally = {};
  /// These three cover the whole run, including the warm-up and the drain.
  std::uint64_t calls_made = 0;
  std::uint64_t calls_unanswered = 0;
  std::uint64_t requests_served = 0;
  /// Whether the server holds its calls on purpose and never answers them.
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

/// Where a setting's value came from. From `kFile` on, the user gave it.
enum class Source : std::uint8_t { kDefault, kAutomatic, kFile, kEnvironment, kFlag };

struct ConfigEntry {
  std::string name;
  /// Unset if the setting has no default and the run never read it.
  std::optional<Value> value = {};
  Source source = Source::kDefault;
};

struct RunRecord {
  std::string workload = {};
  /// The program's own settings. The report adds those that the threads' endpoints read.
  std::vector<ConfigEntry> config = {};
  std::vector<ProcessRecord> processes = {};
  /// The counters of a simulated network. Empty on a real one.
  std::vector<Fact> network = {};
  /// Why the run failed, if it did.
  std::vector<std::string> errors = {};

  /// The threads of all processes, in order.
  std::vector<const ThreadRecord*> threads() const;

  /// The names of the kinds of traffic. The first is the workload's main one.
  std::vector<std::string_view> traffic_names() const;
};

/// Merges all threads, or those that send one kind of traffic. `elapsed` is that of the calling
/// threads, if there are any.
Tally total_of(const RunRecord& run, std::optional<std::string_view> traffic = {});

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
