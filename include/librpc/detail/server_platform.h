// What a server runs on: this machine, or a simulated host. It is how the simulator, which is a
// library of its own, starts a server. It is not part of the API.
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

  /// Runs `poll`, and logs what it throws: a callback's exception must not end the thread.
  virtual void run_guarded(absl::FunctionRef<void()> poll) = 0;

  /// Any thread. Drops `task` if this one is not serving, or has too many tasks waiting. Either
  /// way, a thread that is serving wakes up.
  virtual void post_if_serving(absl::AnyInvocable<void()> task) = 0;
};

/// Runs each `PolledThread`, and polls it whenever it is serving.
class LIBRPC_API ServerPlatform {
 public:
  virtual ~ServerPlatform() = default;

  virtual absl::StatusOr<Endpoint> open(std::size_t thread, const Options& options) = 0;

  /// Even if it fails, `run_on_each` then reaches every thread that did start.
  virtual absl::Status start(std::span<PolledThread* const> threads) = 0;

  /// Has each thread run `step` with its index between two polls, and returns when all have. It
  /// must not throw.
  virtual void run_on_each(absl::FunctionRef<void(std::size_t)> step) = 0;

  /// Ends the threads. None may be serving.
  virtual void join() = 0;

  /// Runs `action` so that the workers which it starts get their own CPUs.
  virtual void with_worker_cpus(absl::FunctionRef<void()> action) = 0;

  // The rest is for any thread.

  /// Whether the caller is running on one of the server's threads.
  virtual bool is_inside() const = 0;
  /// Whether the caller may use the endpoints of `thread`.
  virtual bool owns(const ServerThread& thread) const = 0;

  virtual Time now() const = 0;
  /// False if time has stopped for the caller, as for a simulated worker whose host is ending.
  virtual bool sleep(Duration time) = 0;

  /// As those of `Server`.
  virtual void stop() = 0;
  virtual void wait() = 0;
};

LIBRPC_API absl::StatusOr<Server> create_server(const ServerOptions& options,
                                                std::unique_ptr<ServerPlatform> platform);

}  // namespace rpc::detail
