// Error and signal handling that the apps share.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <librpc/server.h>

#include <functional>
#include <utility>

namespace apps {

/// Throws `std::runtime_error` with the message of an error, for `main` to print.
void check(const absl::Status& status);

template <typename T>
T value_or_throw(absl::StatusOr<T> result) {
  check(result.status());
  return *std::move(result);
}

/// While this object exists, SIGINT or SIGTERM runs `stop` in the signal handler. The same signal
/// again ends the process. There may be one at a time.
class StopOnSignal {
 public:
  explicit StopOnSignal(std::function<void()> stop);
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
  ~StopOnSignal();

  bool was_signalled() const;
};

/// Prints the address of a server that has started, and waits for a signal or `stop()`.
void wait_until_stopped(rpc::Server& server);

}  // namespace apps
