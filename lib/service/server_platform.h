// What a server runs on: this machine, or a simulated host.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <deque>
#include <memory>

#include "librpc/server.h"

namespace rpc::detail {

class Shard;

/// Gives each shard a thread, which polls it whenever it is serving.
class ServerPlatform {
 public:
  virtual ~ServerPlatform() = default;

  virtual absl::StatusOr<Endpoint> open(std::size_t thread, const Options& options) = 0;

  /// Even if it fails, `run_on_each` then reaches every shard that has a thread.
  virtual absl::Status start(std::deque<Shard>& shards) = 0;

  /// Has each thread run `step` between two polls, and returns when all have. It must not throw.
  virtual void run_on_each(absl::FunctionRef<void(Shard&)> step) = 0;

  /// Ends the threads. No shard may be serving.
  virtual void join() = 0;

  /// Runs `action` so that the workers which it starts get their own CPUs.
  virtual void with_worker_cpus(absl::FunctionRef<void()> action) = 0;

  // The rest is for any thread.

  /// Whether the caller is running on one of the server's threads.
  virtual bool is_inside() const = 0;
  /// Whether the caller may use the endpoints of `shard`.
  virtual bool owns(const Shard& shard) const = 0;

  virtual Time now() const = 0;
  /// False if time has stopped for the caller, as for a simulated worker whose host is ending.
  virtual bool sleep(Duration time) = 0;

  /// As those of `Server`.
  virtual void stop() = 0;
  virtual void wait() = 0;
};

/// Real threads. Fails on a number that no CPU can have.
absl::StatusOr<std::unique_ptr<ServerPlatform>> make_machine_platform(const ServerOptions& options);

}  // namespace rpc::detail
