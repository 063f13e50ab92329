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

/// Says where a body lands, or with an empty destination leaves that to the library. An error
/// refuses the request, as `Request::reject` would.
using BodyPlacer = std::function<absl::StatusOr<Destination>(const IncomingBody&)>;

/// Later releases append fields.
struct ServeOptions {
  /// How many of the method's requests may have started and not yet been answered, or 0 for no
  /// limit. More wait their turn, and take no worker meanwhile.
  std::size_t max_concurrency = 0;
  /// Runs in `poll()` for each request with a body, before the interceptors and the handler. It
  /// must not block. If the handler never runs, the destination is released, perhaps partly filled.
  /// A request that then starts again is placed again.
  BodyPlacer place_body = {};
};

/// Names a task for `Endpoint::cancel_timer`. It is safe to keep after the task has run. The
/// default names none.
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

  /// Runs on a transport that the caller opened, so `address`, `transport` and `device` choose
  /// nothing.
  static absl::StatusOr<Endpoint> create(const Options& options,
                                         std::unique_ptr<Transport> transport);

  /// Makes the first endpoint's address stand for all of them: it spreads new sessions over the
  /// group, whose members can then run on a thread each. `Server` does this for you. They must all
  /// belong to the calling thread. Fails unless their addresses differ only in the port.
  static absl::Status share_sessions(std::span<Endpoint* const> endpoints);

  /// Sessions and handlers move with it, but a reference that a handler captured does not. Using
  /// the endpoint that was moved from throws `UsageError`. Assigning destroys the one replaced.
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  /// Completes every pending call with `Cause::kShuttingDown`, tells the peers, runs the posted
  /// tasks, and waits for running worker handlers. So what callbacks and tasks use must outlive it;
  /// what they throw now is discarded. Any thread but a worker, on the terms of `adopt()`.
  /// In the child of a `fork` it does none of this, unless the child has adopted or polled it.
  ~Endpoint();

  /// Makes the calling thread the endpoint's own. The former one may be waiting in a `run` method,
  /// which then returns, or in `call_and_wait` or `shutdown`, and may be dropping sessions,
  /// requests and buffers. It must not be using the endpoint, its sessions or its requests in any
  /// other way.
  /// In the child of a `fork` it also restarts the workers, and the parent must not use its own.
  void adopt();

  /// Runs `handler` inside `poll()` for each request to `method`. It must not block. It replaces
  /// any earlier one, with a warning in the log, but throws `UsageError` if that had another name.
  /// An empty handler, `{}`, removes the method.
  void serve(const MethodInfo& method, Handler handler, const ServeOptions& options = {});

  /// Runs `handler` on the worker pool, where it may block. Several workers may run it at once.
  /// The first such call starts the workers, which inherit this thread's CPUs and signal mask.
  /// Throws `std::system_error` if they cannot start.
  void serve_on_workers(const MethodInfo& method, Handler handler,
                        const ServeOptions& options = {});

  /// The same for a method with no name.
  void serve(MethodId method, Handler handler, const ServeOptions& options = {}) {
    serve(MethodInfo(method), std::move(handler), options);
  }
  void serve_on_workers(MethodId method, Handler handler, const ServeOptions& options = {}) {
    serve_on_workers(MethodInfo(method), std::move(handler), options);
  }

  /// Gives a method that this endpoint serves or calls a name in `stats()` and in errors. An empty
  /// one changes nothing.
  void name_method(MethodId method, std::string_view name);

  /// Starts to connect to `host:port`. Calls may be made at once. If connecting fails, so do they,
  /// and `Session::status()` says why. The address may have a scheme, but only this endpoint's.
  Session connect(std::string_view address, const SessionOptions& options = {});

  /// Sets the one function that `poll()` calls when a session connects, fails or closes. Null
  /// removes it. The endpoint's destruction is not reported.
  void on_session_event(absl::AnyInvocable<void(const SessionEvent&)> listener);

  /// Sets the one function that decides, inside `poll()`, whether to accept a peer's session. A
  /// peer that is not authenticated has an empty identity. If it throws, the answer is no. Null
  /// accepts every peer that `security` does.
  void authorize_sessions(absl::AnyInvocable<bool(const PeerIdentity&)> allows);

  /// A buffer of `size` bytes with undefined contents. Any thread, but only the endpoint's own gets
  /// pooled memory that a device can send from. Fails with `Cause::kMessageTooLarge` beyond
  /// `max_message_bytes`, and with `Cause::kOverloaded` when the pool is at its limit.
  absl::StatusOr<MsgBuf> allocate(std::size_t size);

  /// Lets the transport reach `memory` in place, which must stay mapped until the result and all
  /// that was lent from the memory have been released. It may be read-only, if it is only sent
  /// from. Fails if it is empty, or overlaps other registered memory.
  absl::StatusOr<RegisteredMemory> register_memory(Bytes memory);

  /// Runs `task` in a later `poll()`, in the order of posting. Any thread. Fails with
  /// `Cause::kOverloaded` when `max_posted_tasks` are waiting.
  absl::Status post(absl::AnyInvocable<void()> task);

  /// Runs `task` in the first `poll()` after `delay`, unless the endpoint is destroyed first. `id`,
  /// if given, receives what `cancel_timer` needs.
  void run_after(ClampedDuration delay, absl::AnyInvocable<void()> task, TimerId* id = nullptr);

  /// Destroys such a task without running it. Returns false if it has started or was cancelled.
  bool cancel_timer(TimerId timer);

  /// One pass that never blocks: sends, receives, runs handlers, callbacks and timers. Returns
  /// whether it found anything to do. If callbacks, tasks or the listener throw, it finishes the
  /// pass and rethrows the first exception, as the `run` methods do. The endpoint is unharmed.
  bool poll();

  /// Polls until `stop()`, waiting when idle as the `wait` setting says.
  void run();

  /// The same, for at most `limit`.
  void run_for(ClampedDuration limit);

  /// The same, until `done` holds after a pass. Returns its last answer.
  bool run_until(absl::FunctionRef<bool()> done, ClampedDuration limit = Duration::max());

  /// Ends the `run` method under way, or else the next one. Any thread, or a signal handler.
  void stop();

  /// Refuses new sessions, and asks the clients to move to another server. Their requests are still
  /// served until all of them have been told and have none under way, or for at most `notice`.
  /// Later ones are refused with `Cause::kShuttingDown`. This endpoint can go on making calls, also
  /// to its clients. It cannot be undone.
  void drain(ClampedDuration notice);

  /// Whether `drain` or `shutdown` has been called.
  bool is_draining() const;

  /// Whether `drain` has come to refusing requests, and no client is owed an answer.
  bool is_drained() const;

  /// Refuses new sessions and calls, and runs until those under way have ended and the peers know.
  /// Until the last request is answered, handlers can still call on the sessions that this endpoint
  /// made. After `grace` it ends the sessions that are left, and returns DEADLINE_EXCEEDED if
  /// any had a call under way or something to send; a peer that is merely silent does not count.
  /// It cannot be undone, and `stop()` does not end it.
  absl::Status shutdown(ClampedDuration grace);

  /// For an application's own event loop: call `prepare_to_wait()`, wait for this descriptor to be
  /// readable for at most the time that it returned, then call `poll()`. `Duration::max()` means
  /// no limit. The descriptor is the endpoint's and never changes: do not read or close it.
  /// `fd()` throws `std::system_error` if it cannot be made.
  int fd();
  Duration prepare_to_wait();

  /// The endpoint's clock. Any thread.
  Time now() const;

  /// `host:port`, with the port that was chosen. It lasts as long as the endpoint. Asking for it
  /// makes an endpoint that was given no address accept sessions. Any thread.
  const std::string& address() const;

  /// Every setting in effect, with its source.
  std::vector<Setting> settings() const;

  /// What was found and chosen at run time: transport, device, page size, size thresholds.
  std::vector<Fact> facts() const;

  /// A snapshot, which is cheaper than `stats()`.
  Counters counters() const;

  /// The counters and the histograms.
  EndpointStats stats() const;

 private:
  friend struct detail::Access;

  explicit Endpoint(std::unique_ptr<detail::EventLoop> loop);

  std::unique_ptr<detail::EventLoop> loop_;
};

}  // namespace rpc
