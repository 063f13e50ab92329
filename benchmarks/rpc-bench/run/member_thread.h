// One pinned thread of a measuring process.
#pragma once

#include <librpc/settings.h>

#include <memory>
#include <optional>
#include <string>

#include "benchmarks/rpc-bench/cluster/link.h"
#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/load/plan.h"

namespace rpc::bench {

/// What the threads of a process share.
struct Assignment {
  const message::Setup& setup;
  const Config& config;
  const Plan& plan;
  Link& launcher;

  /// The library's settings for one thread.
  SettingTexts settings_for(int thread) const;

  /// Tells the launcher where peers find a thread that has bound `address`.
  void announce(int thread, const std::string& address) const;
  void report_failure(const std::string& reason) const;
};

class MemberThread {
 public:
  virtual ~MemberThread() = default;

  /// Passes on a `Connect`, `Start` or `Stop`.
  virtual void order(std::shared_ptr<const Message> order) = 0;

  /// Ends the thread. Returns nothing if it failed.
  virtual std::optional<ThreadRecord> finish() = 0;
};

/// A thread that makes and serves calls.
std::unique_ptr<MemberThread> start_worker_thread(const Assignment& job, int thread);

/// A thread of a baseline. The first of process 0 echoes datagrams on a bare transport, the first
/// of process 1 sends them, and the rest do nothing.
std::unique_ptr<MemberThread> start_echo_thread(const Assignment& job, int thread);

}  // namespace rpc::bench
