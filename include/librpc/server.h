// A server: several threads behind one address. See docs/server.md.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "librpc/endpoint.h"
#include "librpc/options.h"
#include "librpc/request.h"
#include "librpc/stats.h"
#include "librpc/types.h"

namespace rpc {

namespace detail {
class ServerCore;
}

/// Write it with designated initializers: later releases append fields.
struct ServerOptions {
  /// Where to listen: `[transport://]host:port`. If unset, the address comes from `endpoint` or
  /// `LIBRPC_ADDRESS`, or else any free port is used.
  std::optional<std::string> address = {};
  /// The number of threads that poll, and that run the handlers given to `serve`.
  std::size_t threads = 1;
  /// Further addresses, such as "shm://127.0.0.1:31850". Each thread has an endpoint for each.
  std::vector<std::string> more_addresses = {};
  /// Thread i is pinned to `cpus[i % cpus.size()]`. Empty leaves the threads unpinned.
  std::vector<int> cpus = {};
  /// The CPUs on which the workers run. If empty, they have the affinity of the caller of
  /// `start()`.
  std::vector<int> worker_cpus = {};
  /// Every thread but the first has its own port for each address, and those ports count up from
  /// this one. With 0 they are any free ports. If unset, they are derived from the address's port.
  std::optional<std::uint16_t> first_thread_port = {};
  /// The options of every endpoint. Limits, and `workers`, apply to each endpoint separately.
  Options endpoint = {};
};

/// One thread of a server. It lives as long as the server, and its endpoints live until the server
/// shuts down. Do not derive from it: later releases add methods.
class LIBRPC_API ServerThread {
 public:
  virtual ~ServerThread() = default;

  /// From 0 to `ServerOptions::threads - 1`.
  virtual std::size_t index() const = 0;

  /// Returns one endpoint for each of `Server::addresses()`. They belong to this thread.
  virtual std::span<Endpoint> endpoints() = 0;
  Endpoint& endpoint() { return endpoints().front(); }

  /// Serve `method` on all of this thread's endpoints: `serve` runs the handler on this thread,
  /// where it must not block, and `serve_on_workers` runs it on the workers. Only this thread may
  /// call them.
  virtual void serve(const MethodInfo& method, Handler handler,
                     const ServeOptions& options = {}) = 0;
  virtual void serve_on_workers(const MethodInfo& method, Handler handler,
                                const ServeOptions& options = {}) = 0;

  /// Runs `task` on this thread. Unlike `endpoint().post`, it is safe during and after a shutdown:
  /// either the task runs, or this fails with `Cause::kShuttingDown`. Any thread.
  virtual absl::Status post(absl::AnyInvocable<void()> task) = 0;
};

/// Each session is served by one thread, and the sessions are spread evenly. One thread at a time
/// may use a server, except where a method says "any thread". Misuse throws `UsageError`.
class LIBRPC_API Server {
 public:
  /// Opens every endpoint. Fails as `Endpoint::create` does, or on a bad option.
  static absl::StatusOr<Server> create(const ServerOptions& options = {});

  /// Moving a server does not interrupt its threads. Assignment destroys the server that is
  /// replaced.
  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Aborts every session, and waits for running handlers. It must not be called from a handler.
  ~Server();

  /// Serve `method` on every endpoint: `serve` runs the handler on the polling threads, where it
  /// must not block, and `serve_on_workers` runs it on the workers. Call them before `start()`. All
  /// threads share the one `handler` and run it concurrently. `ServeOptions::max_concurrency`
  /// applies to each endpoint separately.
  void serve(const MethodInfo& method, Handler handler, const ServeOptions& options = {});
  void serve_on_workers(const MethodInfo& method, Handler handler,
                        const ServeOptions& options = {});

  /// Adds a function that `start()` runs on all the threads concurrently, before any of them
  /// serves. Use it to create per-thread state, and the handlers that use that state.
  void on_each_thread(absl::AnyInvocable<void(ServerThread&)> set_up);

  /// Starts the threads, and returns when they are serving. Fails if a thread cannot be started or
  /// pinned, or if a function of `on_each_thread` throws. After a failure the server has shut down.
  absl::Status start();

  /// Makes `wait()` return, whether it is already waiting or is called later. The server keeps
  /// serving. Any thread, or a signal handler.
  void stop();

  /// Blocks until `stop()`, or until the server has shut down. Any thread but the server's own.
  void wait();

  /// Asks the clients to move to another server, keeps serving until they have been notified,
  /// finishes the requests in progress, and ends the threads. After `grace` it aborts what remains,
  /// and returns DEADLINE_EXCEEDED if that interrupted a call. A handler must call `stop()`
  /// instead.
  absl::Status shutdown(ClampedDuration grace);

  /// `host:port`, with the port that was chosen. Any thread.
  const std::string& address() const;

  /// Returns the main address and `more_addresses`, each as `transport://host:port`. Any thread.
  const std::vector<std::string>& addresses() const;

  /// Returns the statistics summed over all endpoints. For a thread that does not report within a
  /// second, its previous report is used. Any thread, including in a handler and after `shutdown`.
  EndpointStats stats() const;

 private:
  friend class detail::ServerCore;

  explicit Server(std::unique_ptr<detail::ServerCore> core);

  std::unique_ptr<detail::ServerCore> core_;
};

}  // namespace rpc
