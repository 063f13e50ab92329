// A server: several threads behind one address. docs/server.md is its manual.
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
  /// Where to listen: `[transport://]host:port`. Unset, it is that of `endpoint` or
  /// `LIBRPC_ADDRESS`, or else any free port.
  std::optional<std::string> address = {};
  /// The threads that poll, and that run the handlers given to `serve`.
  std::size_t threads = 1;
  /// Further addresses, such as "shm://127.0.0.1:31850". Each thread has an endpoint for each.
  std::vector<std::string> more_addresses = {};
  /// Thread i is pinned to `cpus[i % cpus.size()]`. Empty leaves the threads unpinned.
  std::vector<int> cpus = {};
  /// Where the workers run. Empty means wherever the caller of `start()` may.
  std::vector<int> worker_cpus = {};
  /// Every thread but the first has a port of its own for each address, and these count up from
  /// here. With 0 they are any free ports. Unset, they are derived from the address's port.
  std::optional<std::uint16_t> first_thread_port = {};
  /// For every endpoint. Its limits, and `workers`, apply to each one separately.
  Options endpoint = {};
};

/// One thread of a server. It lasts as long as the server, and its endpoints until the server shuts
/// down. Do not derive from it: later releases add methods.
class LIBRPC_API ServerThread {
 public:
  virtual ~ServerThread() = default;

  /// From 0 to `ServerOptions::threads - 1`.
  virtual std::size_t index() const = 0;

  /// One for each of `Server::addresses()`. They belong to this thread.
  virtual std::span<Endpoint> endpoints() = 0;
  Endpoint& endpoint() { return endpoints().front(); }

  /// As those of `Endpoint`, for all of this thread's. Only on this thread.
  virtual void serve(const MethodInfo& method, Handler handler,
                     const ServeOptions& options = {}) = 0;
  virtual void serve_on_workers(const MethodInfo& method, Handler handler,
                                const ServeOptions& options = {}) = 0;

  /// As `endpoint().post`, but safe during and after a shutdown: the task runs, or this fails with
  /// `Cause::kShuttingDown`. Any thread.
  virtual absl::Status post(absl::AnyInvocable<void()> task) = 0;
};

/// Each session is served by one thread, and the sessions are spread evenly. One thread at a time
/// may use a server, except where a method says "any thread". Misuse throws `UsageError`.
class LIBRPC_API Server {
 public:
  /// Opens every endpoint. Fails as `Endpoint::create` does, or on a bad option.
  static absl::StatusOr<Server> create(const ServerOptions& options = {});

  /// The threads carry on. Assigning destroys the server that is replaced.
  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Ends every session at once, and waits for running handlers. Not from one of them.
  ~Server();

  /// As those of `Endpoint`, before `start()`. There is one `handler`, which the threads run at the
  /// same time. `ServeOptions::max_concurrency` applies to each endpoint.
  void serve(const MethodInfo& method, Handler handler, const ServeOptions& options = {});
  void serve_on_workers(const MethodInfo& method, Handler handler,
                        const ServeOptions& options = {});

  /// Adds a function that `start()` runs on all the threads at the same time, before any of them
  /// serves. It is the place to make a thread's own state, and the handlers that use it.
  void on_each_thread(absl::AnyInvocable<void(ServerThread&)> set_up);

  /// Returns when the threads are serving. Fails if one cannot be started or pinned, or if a
  /// function of `on_each_thread` throws. The server has then shut down.
  absl::Status start();

  /// Makes `wait()` return, now or when it is called. The server goes on serving. Any thread, or a
  /// signal handler.
  void stop();

  /// Blocks until `stop()`, or until the server has shut down. Any thread but the server's own.
  void wait();

  /// Tells the clients to move, goes on serving until they know, finishes the requests under way,
  /// and ends the threads. After `grace` it ends what is left, and returns DEADLINE_EXCEEDED if
  /// that cut a call short. Not from a handler, which should call `stop()`.
  absl::Status shutdown(ClampedDuration grace);

  /// `host:port`, with the port that was chosen. Any thread.
  const std::string& address() const;

  /// That and `more_addresses`, each as `transport://host:port`. Any thread.
  const std::vector<std::string>& addresses() const;

  /// The sum over all endpoints. A thread that does not answer within a second counts with what it
  /// last reported. Any thread, also in a handler and after `shutdown`.
  EndpointStats stats() const;

 private:
  friend class detail::ServerCore;

  explicit Server(std::unique_ptr<detail::ServerCore> core);

  std::unique_ptr<detail::ServerCore> core_;
};

}  // namespace rpc
