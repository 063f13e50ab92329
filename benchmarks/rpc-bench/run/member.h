// A member: one of the child processes that do the measuring.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

/// Starts `rpc-bench member`, and returns the launcher's link to it.
std::unique_ptr<Link> spawn_member(const Setup& setup);

/// What the threads inside a member share.
class Member {
 public:
  /// Receives the `Setup` from the launcher.
  Member();

  /// Waits for the next order, on the main thread. Returns nothing once the run is over.
  std::optional<Advance> next_order();

  /// The library's settings for one thread.
  SettingTexts settings_for(int thread) const;

  /// Pins the calling thread and returns its CPU. Where a sandbox forbids pinning, it returns -1,
  /// or throws if the user chose the CPUs.
  int pin(int thread) const;

  /// Tells the launcher where peers can reach a thread that has bound `address`.
  void announce(int thread, const std::string& address);

  /// Sends the process's record, which is its last message.
  void report(std::vector<ThreadRecord> threads);

  SocketLink launcher;
  const Setup setup;
  Config config;
  const Plan plan;
};

/// The two things that a member can run: the workload, or the bare echo of --baseline.
void run_workers(Member& member);
void run_bare_echo(Member& member);

}  // namespace rpc::bench
