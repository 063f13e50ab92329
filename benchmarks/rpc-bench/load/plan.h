// What every thread of a run does. A workload turns flags into this, and the rest runs it.
#pragma once

#include <librpc/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/load/payloads.h"

namespace rpc::bench {

/// How a call gets its session.
enum class Routing : std::uint8_t {
  kInTurn,
  kAtRandom,
  /// Each target has `concurrency` calls of its own.
  kPerTarget,
};

struct ThreadId {
  int process = 0;
  int thread = 0;

  bool operator==(const ThreadId&) const = default;
};

/// One kind of calls. Its place in `Plan::traffic` is the id of the method that serves it.
struct Traffic {
  std::string name;
  SharedPayloads requests;
  /// Unset, a response is as large as its request.
  std::optional<std::size_t> response_bytes = {};
  /// A caller keeps `concurrency` batches outstanding, and starts one when all its calls have
  /// ended.
  int batch_size = 1;
  int concurrency = 1;
  Duration think{};
  Routing routing = Routing::kInTurn;
  int time_one_in = 1;
  /// Caps each session at this share of the link, unless 0.
  double link_share = 0;
  /// Of each caller. With 0 sessions it has one to each target; with rate 0 it is a closed loop.
  int sessions = 0;
  int idle_sessions = 0;
  double calls_per_second = 0;
  std::optional<Duration> timeout = {};
  /// Set if it calls the method of another kind, and not its own.
  std::optional<MethodId> method = {};
  /// Whether an open loop's calls are evenly spaced, and not at Poisson times.
  bool is_periodic = false;
  /// Whether a call that is refused as overloaded or misses its deadline is counted, and does not
  /// end the run.
  bool expects_overload = false;
  /// Whether it only loads the server. Its calls have no deadline, are not timed, and are not
  /// waited for at the end.
  bool is_background = false;
  /// Whether the handler keeps its requests, at no cost in time, and never answers.
  bool is_deferred = false;
  /// Whether its requests are messages on one stream for each session, in place of calls.
  bool is_stream = false;

  std::size_t largest_response() const { return response_bytes.value_or(requests->largest()); }
  bool is_mostly_responses() const { return largest_response() > requests->largest(); }
};

struct ThreadPlan {
  /// The threads that it calls. With none it only serves.
  std::vector<ThreadId> targets = {};
  MethodId traffic = 0;
  /// Its place among all threads of the run.
  int index = 0;
  /// When it starts to call, from the start of the warm-up.
  Duration joins{};
  /// When it stops, if before the end.
  std::optional<Duration> leaves = {};
  /// How many calls it has to complete in the measured time, if the run counts calls.
  std::optional<std::uint64_t> quota = {};
  /// Set if its responses are the bulk of the main traffic, so that limits and figures are its.
  bool sends_the_bulk = false;
  /// Set if it is called, and its handlers run on the library's workers.
  bool has_workers = false;
};

struct Plan {
  /// The first is the main one.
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

  const ThreadPlan& of(ThreadId id) const { return processes[id.process][id.thread]; }
  int thread_count() const { return processes.back().back().index + 1; }
};

}  // namespace rpc::bench
