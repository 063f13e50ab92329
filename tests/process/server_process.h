// A server in a process of its own, which a test can kill, stop and start again.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "librpc/options.h"
#include "librpc/types.h"

namespace rpc::test {

/// Every request begins with the call's number.
using CallNumber = std::uint32_t;

inline constexpr MethodId kEcho = 1;
/// Runs, but is never answered.
inline constexpr MethodId kHold = 2;

/// What the servers did, in memory that outlives them.
struct Ledger {
  std::array<std::atomic<std::uint8_t>, 1 << 16> executions;
  std::array<char, 64> address;
  std::atomic<bool> is_listening;
  std::atomic<std::uint64_t> open_sessions;
};

/// A forked process, which is killed with this object or with its parent.
class Process {
 public:
  explicit Process(const std::function<void()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Returns once the process has stopped.
  void pause() const;
  void resume() const;
  /// These two only send the signal.
  void terminate() const;
  void kill() const;

 private:
  pid_t pid_;
};

/// Serves for ever, and keeps `ledger`.
void run_server(const Options& options, Ledger& ledger);

}  // namespace rpc::test
