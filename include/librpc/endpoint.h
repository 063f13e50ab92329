// An endpoint: one thread's access to the network, as client and server.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "librpc/body.h"
#include "librpc/msgbuf.h"
#include "librpc/options.h"
#include "librpc/request.h"
#include "librpc/session.h"
#include "librpc/settings.h"
#include "librpc/stats.h"
#include "librpc/types.h"

namespace rpc {

class Transport;

namespace detail {
class EventLoop;
}

/// A request whose body has yet to arrive. It is valid only while `place_body` runs. Later releases
/// append fields.
struct IncomingBody {
  MethodId method = 0;
  /// The request's payload.
  Bytes header;
  std::size_t size = 0;
  const Metadata& metadata;
  Session session;
};

/// Chooses the memory into which a request's body is received. An empty destination lets the
/// library allocate it. An error refuses the request, as `Request::reject` would.
using BodyPlacer = std::function<absl::StatusOr<Destination>(const IncomingBody&)>;

/// How one method is served. Later releases append fields.
struct ServeOptions {
  /// How many of the method's requests may have started and not yet been answered, or 0 for no
  /// limit. Further requests are queued, and occupy no worker while they wait.
  std::size_t max_concurrency = 0;
  /// Runs in `poll()` for each request with a body, before the interceptors and the handler. It
  /// must not block. If the handler never runs, the destination is released, perhaps partly filled.
  /// If the request is then sent again, this function runs again.
  BodyPlacer place_body = {};
};

/// Identifies a task for `Endpoint::cancel_timer`. It is safe to keep after the task has run. The
/// default value identifies no task.
struct TimerId {
  std::uint64_t value = 0;

  bool operator==(const TimerId&) const = default;
};

/// An endpoint belongs to the thread that created it, until another calls `adopt()`. Its methods
/// throw `UsageError` on any other thread, unless they say "any thread". Nothing is sent or
/// received except in `poll()`, the methods that call it, and the destructor.
///
/// Inline handlers and callbacks may use everything here except `poll()`, `run()`, `run_for()`,
/// `run_until()`, `shutdown()`, `prepare_to_wait()` and the destructor.
class LIBRPC_API Endpoint {
 public:
  /// Opens the transport, which may block. Fails on a bad setting, or if the address or the device
  /// cannot be used, with a message that names it. Any thread.
  static absl::StatusOr<Endpoint> create(const Options& options = {});

  /// Creates an endpoint on a transport that the caller has opened. The options `address`,
  /// `transport` and `device` have no effect.
  static absl::StatusOr<Endpoint> create(const Options& options,
                                         std::unique_ptr<Transport> transport);

  /// Puts all of `endpoints` behind the address of the first, which spreads new sessions over the
  /// group. Each member can then run on its own thread. `Server` does this for you. The endpoints
  /// must all belong to the calling thread. Fails unless their addresses differ only in the port.
  static absl::Status share_sessions(std::span<Endpoint* const> endpoints);

  /// Sessions and handlers move with the endpoint, but a reference to it that a handler captured is
  /// not updated. Using a moved-from endpoint throws `UsageError`. Assignment destroys the endpoint
  /// that is replaced.
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  /// Fails every pending call with `Cause::kShuttingDown`, notifies the peers, runs the posted
  /// tasks, and waits for running worker handlers. Anything that callbacks and tasks use must
  /// therefore outlive the endpoint; their exceptions are discarded here. Handlers and the tasks of
  /// `run_after` are then destroyed, and the destructors of their captures must not use the
  /// endpoint. It may run on any thread except a worker, under the conditions that `adopt()` lists.
  /// In the child of a `fork` it does none of this, unless the child has adopted or polled the
  /// endpoint.
  ~Endpoint();

  /// Makes the calling thread the endpoint's owner. Meanwhile the previous owner may be waiting in
  /// a `run` method, which then returns, or in `call_and_wait` or `shutdown`, and may be destroying
  /// sessions, requests and buffers. It must not be using the endpoint, its sessions or its
  /// requests in any other way. In the child of a `fork` this also restarts the workers, and the
  /// parent must no longer use its copy of the endpoint.
  void adopt();

  /// Runs `handler` inside `poll()` for each request to `method`. The handler must not block. It
  /// replaces any earlier handler for the id, with a warning in the log, but this throws
  /// `UsageError` if the earlier one was served under another name. An empty handler, `{}`, removes
  /// the method.
  void serve(const MethodInfo& method, Handler handler, const ServeOptions& options = {});

  /// Runs `handler` on the worker pool for each request to `method`. The handler may block, and
  /// several workers may run it at once. The first call of this function starts the workers, which
  /// inherit this thread's CPU affinity and signal mask. Throws `std::system_error` if they cannot
  /// start.
  void serve_on_workers(const MethodInfo& method, Handler handler,
                        const ServeOptions& options = {});

  /// Overloads of `serve` and `serve_on_workers` for a method that has an id but no name.
  void serve(MethodId method, Handler handler, const ServeOptions& options = {}) {
    serve(MethodInfo(method), std::move(handler), options);
  }
  void serve_on_workers(MethodId method, Handler handler, const ServeOptions& options = {}) {
    serve_on_workers(MethodInfo(method), std::move(handler), options);
  }

  /// Sets the name under which a method that this endpoint serves or calls appears in `stats()` and
  /// in errors. An empty name changes nothing.
  void name_method(MethodId method, std::string_view name);

  /// Starts connecting to `host:port`, and returns a session on which calls may be made
  /// immediately. If connecting fails, so do those calls, and `Session::status()` says why. If the
  /// address has a scheme, it must name this endpoint's transport.
  Session connect(std::string_view address, const SessionOptions& options = {});

  /// Sets the one function that `poll()` calls when a session connects, fails or closes. Null
  /// removes it. The endpoint's destruction is not reported.
  void on_session_event(absl::AnyInvocable<void(const SessionEvent&)> listener);

  /// Sets the one function that decides, inside `poll()`, whether to accept a peer's session. A
  /// peer that is not authenticated has an empty identity. If the function throws, the session is
  /// refused. Null accepts every peer that the `security` setting allows.
  void authorize_sessions(absl::AnyInvocable<bool(const PeerIdentity&)> allows);

  /// Allocates a buffer of `size` bytes with undefined contents. Any thread may call this, but only
  /// the endpoint's thread gets pooled memory that a device can send from. Fails with
  /// `Cause::kMessageTooLarge` beyond `max_message_bytes`, and with `Cause::kOverloaded` when the
  /// pool is at its limit.
  absl::StatusOr<MsgBuf> allocate(std::size_t size);

  /// Registers `memory` so that the transport can access it without a copy. The memory must stay
  /// mapped until the returned handle, and every body, destination or buffer inside the memory,
  /// have been released. It may be read-only if it is only sent from. Fails if it is empty, or
  /// overlaps other registered memory.
  absl::StatusOr<RegisteredMemory> register_memory(Bytes memory);

  /// Runs `task` in a later `poll()`, in the order of posting. Any thread. Fails with
  /// `Cause::kOverloaded` when `max_posted_tasks` are waiting.
  absl::Status post(absl::AnyInvocable<void()> task);

  /// Runs `task` in the first `poll()` after `delay`, unless the endpoint is destroyed first. `id`,
  /// if given, receives the id to pass to `cancel_timer`.
  void run_after(ClampedDuration delay, absl::AnyInvocable<void()> task, TimerId* id = nullptr);

  /// Destroys a task of `run_after` without running it. Returns false if the task has already
  /// started or been cancelled.
  bool cancel_timer(TimerId timer);

  /// Runs one pass of the event loop without blocking: it sends, receives, and runs handlers,
  /// callbacks and timers. Returns whether it found any work. If callbacks, tasks or the session
  /// listener throw, it finishes the pass and rethrows the first exception, as the `run` methods
  /// do. The endpoint remains usable.
  bool poll();

  /// Polls until `stop()`, waiting when idle as the `wait` setting says.
  void run();

  /// Polls until `stop()`, or until `limit` has passed.
  void run_for(ClampedDuration limit);

  /// Polls until `done` returns true after a pass, until `stop()`, or until `limit` has passed.
  /// Returns the last result of `done`.
  bool run_until(absl::FunctionRef<bool()> done, ClampedDuration limit = Duration::max());

  /// Makes the current `run` method return, or the next one if none is running. Any thread, or a
  /// signal handler.
  void stop();

  /// Refuses new sessions, and asks the clients to move to another server. Their requests are still
  /// served until every client has been notified and has none in progress, or for at most `notice`.
  /// Later requests are refused with `Cause::kShuttingDown`. This endpoint can still make calls,
  /// including to its clients. Draining cannot be undone.
  void drain(ClampedDuration notice);

  /// Whether `drain` or `shutdown` has been called.
  bool is_draining() const;

  /// Whether `drain` has started refusing requests, and every client's request has been answered.
  bool is_drained() const;

  /// Refuses new sessions and calls, and polls until the calls in progress have ended and the peers
  /// have been notified. Until the last request is answered, handlers can still make calls on the
  /// sessions that this endpoint initiated. After `grace` it aborts the remaining sessions, and
  /// returns DEADLINE_EXCEEDED if any had a call in progress or data to send; a peer that is merely
  /// silent causes no error. Shutdown cannot be undone, and `stop()` does not interrupt it.
  absl::Status shutdown(ClampedDuration grace);

  /// For an application's own event loop: call `prepare_to_wait()`, wait for `fd()` to become
  /// readable for at most the time that was returned, then call `poll()`. `Duration::max()` means
  /// no limit. The descriptor belongs to the endpoint and never changes: do not read or close it.
  /// `fd()` throws `std::system_error` if the descriptor cannot be created.
  int fd();
  Duration prepare_to_wait();

  /// The endpoint's clock. Any thread.
  Time now() const;

  /// Returns `host:port`, with the port that was chosen. The string lives as long as the endpoint.
  /// An endpoint that was given no address starts to accept sessions when this is first called. Any
  /// thread.
  const std::string& address() const;

  /// Every setting in effect, with its source.
  std::vector<Setting> settings() const;

  /// What was found and chosen at run time: transport, device, page size, size thresholds.
  std::vector<Fact> facts() const;

  /// Returns a snapshot of the counters. It is cheaper than `stats()`.
  Counters counters() const;

  /// Returns a snapshot of the counters and the histograms.
  EndpointStats stats() const;

 private:
  friend struct detail::Access;

  explicit Endpoint(std::unique_ptr<detail::EventLoop> loop);

  std::unique_ptr<detail::EventLoop> loop_;
};

}  // namespace rpc
