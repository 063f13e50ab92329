// What every thread of a run does. A workload turns flags into a plan, and workers carry it out.
#pragma once

#include <librpc/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/random.h"

namespace rpc::bench {

struct RequestSizes {
  std::size_t smallest = 0;
  std::size_t largest = 0;
  /// Draws the next size. It is called only if the sizes vary.
  std::function<std::size_t(Random&)> draw = {};

  bool vary() const { return smallest != largest; }
};

inline RequestSizes fixed_size(std::size_t size) { return {size, size}; }

/// How a caller chooses the session for a call.
enum class Routing : std::uint8_t {
  kRoundRobin,
  kAtRandom,
  kPerTarget,  ///< Each target has its own `concurrency` calls.
};

struct ThreadId {
  int process = 0;
  int thread = 0;
};

/// One kind of call. Its index in `Plan::traffic` is the id of the method that serves it.
struct Traffic {
  std::string name = "calls";
  RequestSizes requests;
  /// If unset, a response is as large as its request.
  std::optional<std::size_t> response_bytes = {};
  /// A caller keeps `concurrency` batches outstanding. A batch restarts once all its calls end.
  int batch_size = 1;
  int concurrency = 1;
  Duration think{};
  Routing routing = Routing::kRoundRobin;
  int time_one_in = 1;
  /// If above 0, each session is capped at this share of the link.
  double link_share = 0;
  /// Each caller's sessions. With 0, it opens one to each target.
  int sessions = 0;
  int idle_sessions = 0;
  /// Each caller's rate in an open loop. With 0, the loop is closed.
  double calls_per_second = 0;
  std::optional<Duration> timeout = {};
  /// Set if it calls the method of another kind of traffic.
  std::optional<MethodId> method = {};
  /// Whether an open loop spaces its calls evenly, and not as a Poisson process.
  bool is_periodic = false;
  /// Whether refused and late calls are only counted. Otherwise they fail the run.
  bool expects_overload = false;
  /// Background calls only load the server. They have no deadline, and are not timed or drained.
  bool is_background = false;
  /// Whether the handler holds its requests and never answers.
  bool is_deferred = false;
  /// Whether each session carries one stream of messages in place of calls.
  bool is_stream = false;

  std::size_t largest_response() const { return response_bytes.value_or(requests.largest); }
  std::size_t largest_message() const { return std::max(requests.largest, largest_response()); }
};

struct ThreadPlan {
  /// The threads that it calls. With none, it only serves.
  std::vector<ThreadId> targets = {};
  MethodId traffic = 0;
  /// Its position among all threads of the run.
  int index = 0;
  /// When it starts calling, and when it stops early, both from the start of the warm-up.
  Duration joins{};
  std::optional<Duration> leaves = {};
  /// How many calls it must complete, if the run counts calls.
  std::optional<std::uint64_t> quota = {};
  /// Set on a server whose responses outweigh the requests. Rate limits then apply to its side of
  /// each session, and the report takes the sessions' figures from it.
  bool sends_most_bytes = false;
  /// Set on a server whose handlers run on the library's worker threads.
  bool has_workers = false;
};

struct Plan {
  /// The first is the main traffic, to which the common flags apply.
  std::vector<Traffic> traffic;
  std::vector<std::vector<ThreadPlan>> processes = {};

  Duration warmup{};
  /// Unset if the run counts calls.
  std::optional<Duration> measured = {};
  Duration sample_interval{};
  Duration handler_time{};
  double rate_limit_gbps = 0;
  double assumed_link_gbps = 0;
  bool verify = false;
  std::uint64_t seed = 0;

  ThreadPlan& of(ThreadId id) { return processes[id.process][id.thread]; }
  const ThreadPlan& of(ThreadId id) const { return processes[id.process][id.thread]; }
  int thread_count() const { return processes.back().back().index + 1; }

  std::vector<ThreadPlan*> threads() {
    std::vector<ThreadPlan*> all;
    for (std::vector<ThreadPlan>& process : processes) {
      for (ThreadPlan& thread : process) all.push_back(&thread);
    }
    return all;
  }
};

}  // namespace rpc::bench
