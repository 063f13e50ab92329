// The threads and the clock that a server runs on: this machine's, or a simulated host's. The
// simulator is a separate library, and starts a server through this interface. It is not part of
// the API.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <span>

#include "librpc/server.h"

namespace rpc::detail {

/// One thread's part of a server, as the platform sees it.
class LIBRPC_API PolledThread : public ServerThread {
 public:
  /// Whether its endpoints should be polled.
  virtual bool is_serving() const = 0;

  /// Runs `poll` and logs any exception, because a callback's exception must not end the thread.
  virtual void run_guarded(absl::FunctionRef<void()> poll) = 0;

  /// Posts `task`, or drops it if this thread is not serving or has too many tasks waiting. A
  /// thread that is serving wakes up in either case. Any thread.
  virtual void post_if_serving(absl::AnyInvocable<void()> task) = 0;
};

/// Runs each `PolledThread`, and polls it whenever it is serving.
class LIBRPC_API ServerPlatform {
 public:
  virtual ~ServerPlatform() = default;

  virtual absl::StatusOr<Endpoint> open(std::size_t thread, const Options& options) = 0;

  /// Starts the threads. After a failure, `run_on_each` still reaches every thread that did start.
  virtual absl::Status start(std::span<PolledThread* const> threads) = 0;

  /// Runs `step` on each thread, with that thread's index, between two polls. Returns when all have
  /// finished. `step` must not throw.
  virtual void run_on_each(absl::FunctionRef<void(std::size_t)> step) = 0;

  /// Ends the threads, all of which must have stopped serving.
  virtual void join() = 0;

  /// Runs `action` with the workers' CPU affinity, so that any worker that it starts inherits it.
  virtual void with_worker_cpus(absl::FunctionRef<void()> action) = 0;

  // Any thread may call the methods below.

  /// Whether the caller is running on one of the server's threads.
  virtual bool is_inside() const = 0;
  /// Whether the caller may use the endpoints of `thread`.
  virtual bool owns(const ServerThread& thread) const = 0;

  virtual Time now() const = 0;
  /// Returns false if time has stopped for the caller, as it does for a simulated worker whose host
  /// is being stopped.
  virtual bool sleep(Duration time) = 0;

  /// `wait` blocks until `stop` has been called. `stop` must be safe in a signal handler.
  virtual void stop() = 0;
  virtual void wait() = 0;
};

LIBRPC_API absl::StatusOr<Server> create_server(const ServerOptions& options,
                                                std::unique_ptr<ServerPlatform> platform);

}  // namespace rpc::detail
