// The ways in which rpc-bench ends early: wrong usage, a failed operation, or a signal.
#pragma once

#include <absl/status/statusor.h>
#include <fmt/format.h>

#include <atomic>
#include <csignal>
#include <stdexcept>
#include <utility>

namespace rpc::bench {

/// A wrong flag, value or input file, which gives exit status 2. Other exceptions give 1.
class BadUsage : public std::runtime_error {
 public:
  template <typename... Args>
  explicit BadUsage(fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

template <typename T>
T value_or_throw(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

inline std::atomic<bool> was_interrupted = false;
inline constexpr const char* kInterruptedText = "the run was interrupted";

/// Makes Ctrl-C and similar signals set `was_interrupted`, so that a run can still write its
/// report. SIGPIPE counts too, as in `rpc-bench ... | head`. Under nohup, SIGHUP stays ignored.
inline void catch_interrupts() {
  const auto interrupt = [](int) { was_interrupted = true; };
  for (const int signal : {SIGINT, SIGTERM, SIGPIPE}) std::signal(signal, interrupt);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, interrupt);
}

}  // namespace rpc::bench
