// A client that balances calls over the servers of a service, and reconnects when they restart. See
// docs/channel.md.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "librpc/endpoint.h"
#include "librpc/options.h"
#include "librpc/session.h"
#include "librpc/types.h"

namespace rpc {

namespace detail {
class ChannelHandle;
}

/// Gives a channel a new list of `host:port` targets, whose names the channel then looks up. After
/// an error the channel keeps its previous list. The function may be stored, and called again at
/// any time from any thread.
using TargetUpdate = std::function<void(absl::StatusOr<std::vector<std::string>>)>;

/// The application's own service discovery. It is called when the channel starts, every
/// `resolve_interval`, and at most once a second while a server is down. It runs in the endpoint's
/// `poll()`, so it must not block.
using Resolver = std::function<void(TargetUpdate)>;

/// The servers of a channel, as a list or a resolver. A host name stands for all of its addresses.
struct LIBRPC_API Targets {
  // NOLINTBEGIN(google-explicit-constructor): each is a way to write the argument.
  /// One `[transport://]host:port`, or several with commas between them.
  Targets(std::string_view list);
  Targets(const std::string& list) : Targets(std::string_view(list)) {}
  Targets(const char* list) : Targets(std::string_view(list)) {}
  Targets(std::vector<std::string> list) : addresses(std::move(list)) {}
  Targets(std::initializer_list<std::string> list) : addresses(list) {}
  template <std::invocable<TargetUpdate> Function>
  Targets(Function function) : resolver(std::move(function)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::string> addresses;
  Resolver resolver;
};

/// How a channel chooses the server for each call.
enum class Balancing : std::uint8_t {
  /// Draws two servers at random, and chooses the one with fewer calls outstanding, unless that
  /// server is much slower.
  kLeastOutstanding,
  kRoundRobin,
  /// Uses the first server in the list, until its session is lost or another server succeeds with a
  /// call that it did not serve.
  kFirstAvailable,
  /// Every client sends the same `CallOptions::key` to the same server, for as long as that server
  /// is up.
  kByKey,
};

/// A token bucket that limits hedging, and the retries of calls that a server refused. Each hedge
/// or retry takes one token.
struct RetryBudget {
  double tokens_per_call = 0.1;
  double tokens_per_second = 10;
  /// The size of the bucket, which starts full.
  double max_tokens = 100;
};

/// Write it with designated initializers: later releases append fields.
struct ChannelOptions {
  Balancing balancing = Balancing::kLeastOutstanding;
  /// Each session is served by one server thread, so more sessions spread the load over more
  /// threads.
  std::size_t sessions_per_server = 1;

  /// The most times that a call to an idempotent method may run. It is also the most servers that
  /// are tried when each refuses a call with a permanent error.
  std::uint32_t max_attempts = 3;
  /// If set, a call to an idempotent method that has had no response for this long is also sent to
  /// another server. The first response wins.
  OptionalDuration hedge_after = {};
  RetryBudget retry_budget = {};
  /// How long a call with no timeout may wait for a server or be retried. The default is
  /// `peer_timeout_ms` plus one second.
  OptionalDuration retry_timeout = {};

  ClampedDuration resolve_interval = std::chrono::seconds(10);
  SessionOptions session = {};
  /// Used only by a channel that has its own endpoint. A scheme in a target overrides the
  /// transport.
  Options endpoint = {};
};

/// The state of one of a channel's sessions. Later releases append fields.
struct ServerStatus {
  std::string address;
  /// OK if the channel sends calls to this session; otherwise the reason why it does not.
  absl::Status status;
  std::size_t pending_calls = 0;
};

/// A shared handle to a channel. A channel keeps sessions with its servers, sends each call to one
/// of them, and retries when that is safe. A call to a method that is not idempotent runs at most
/// once.
///
/// The methods work from any thread unless they say otherwise.
class LIBRPC_API Channel {
 public:
  /// An empty handle, which refuses calls.
  Channel() = default;

  /// Creates a channel with its own endpoint and its own thread, on which callbacks run. When the
  /// last handle is destroyed, the calls in progress fail with `Cause::kShuttingDown`. Fails on a
  /// bad option or a malformed address, and does not wait for any server.
  static absl::StatusOr<Channel> create(Targets targets, const ChannelOptions& options = {});

  /// Creates a channel that runs in `endpoint`'s `poll()`, so calls from the endpoint's thread need
  /// no hand-off between threads. Must be called on that thread. When the last handle is destroyed,
  /// the calls in progress finish before the sessions close. The channel and the endpoint may be
  /// destroyed in either order.
  static absl::StatusOr<Channel> create(Endpoint& endpoint, Targets targets,
                                        const ChannelOptions& options = {});

  /// Starts a call on one of the servers. If the call is accepted, `on_done` runs exactly once,
  /// after any retries. The overloads and their rules match `Session::call`.
  absl::StatusOr<CallId> call(const MethodInfo& method, Bytes payload, const CallOptions& options,
                              Callback&& on_done) const;

  template <typename Function>
    requires Callback::kHoldsInPlace<Function>
  absl::StatusOr<CallId> call(const MethodInfo& method, Bytes payload, const CallOptions& options,
                              Function on_done) const {
    const detail::StartedCall started = start(method.id, method.is_idempotent, payload, options);
    if (started.on_done == nullptr) [[unlikely]] {
      return submit(method, payload, nullptr, options, std::move(on_done));
    }
    started.on_done->emplace(std::move(on_done));
    return started.id;
  }

  absl::StatusOr<CallId> call(const MethodInfo& method, MsgBuf&& payload,
                              const CallOptions& options, Callback&& on_done) const;

  /// Makes a call and blocks until it ends. `Session::call_and_wait` says which threads may wait.
  Response call_and_wait(const MethodInfo& method, Bytes payload,
                         const CallOptions& options = {}) const;
  Response call_and_wait(const MethodInfo& method, MsgBuf&& payload,
                         const CallOptions& options = {}) const;

  /// Starts a call that carries a stream. The call can be retried on another server only until a
  /// message has been sent or received.
  absl::StatusOr<ClientStream> open_stream(const MethodInfo& method, Bytes payload = {},
                                           const CallOptions& options = {}) const;

  /// Cancels a call and all of its attempts. Does nothing if the call has ended.
  void cancel(CallId call) const;

  /// These methods register memory with the channel's endpoint, list the channel's sessions, and
  /// return the endpoint's statistics, in which each attempt counts as a call. If the channel runs
  /// on the application's endpoint, only that endpoint's thread may use them.
  absl::StatusOr<RegisteredMemory> register_memory(Bytes memory) const;
  std::vector<ServerStatus> servers() const;
  EndpointStats stats() const;

 private:
  /// The fast path: starts a short call that the endpoint's thread can send at once. For any other
  /// call it starts nothing, and `submit` is used.
  detail::StartedCall start(MethodId method, bool is_idempotent, Bytes payload,
                            const CallOptions& options) const {
    if (!detail::has_only_timeout(options)) return {};
    return start(method, is_idempotent, payload, options.timeout.value_or(Duration::max()));
  }
  detail::StartedCall start(MethodId method, bool is_idempotent, Bytes payload,
                            Duration timeout) const;
  absl::StatusOr<CallId> submit(const MethodInfo& method, Bytes payload, MsgBuf* buffer,
                                const CallOptions& options, Callback&& on_done) const;

  std::shared_ptr<detail::ChannelHandle> handle_;
};

}  // namespace rpc
