// A client of a service: of all its servers, through their restarts. See docs/channel.md.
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

/// Gives a channel its list of `host:port`, whose names it then looks up. An error leaves it with
/// the list that it had. It may be kept, and called again at any time from any thread.
using TargetUpdate = std::function<void(absl::StatusOr<std::vector<std::string>>)>;

/// The application's own way to find servers. It runs in the endpoint's `poll()`, so it must not
/// block: at first, every `resolve_interval`, and at most once a second while a server is down.
using Resolver = std::function<void(TargetUpdate)>;

/// Where a channel's servers are. A name stands for all of its addresses.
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

enum class Balancing : std::uint8_t {
  /// Of two servers drawn at random, the one with fewer calls outstanding, unless it is much
  /// slower.
  kLeastOutstanding,
  kRoundRobin,
  /// The first in the list, until it is lost or another takes a call that it did not.
  kFirstAvailable,
  /// The same server for the same `CallOptions::key`, from every client, for as long as it is up.
  kByKey,
};

/// Bounds the hedges, and the retries of calls that a server turned away. Each takes a token.
struct RetryBudget {
  double tokens_per_call = 0.1;
  double tokens_per_second = 10;
  /// It also starts with this many.
  double max_tokens = 100;
};

/// Write it with designated initializers: later releases append fields.
struct ChannelOptions {
  Balancing balancing = Balancing::kLeastOutstanding;
  /// A session is served by one of a server's threads, so more sessions reach more of them.
  std::size_t sessions_per_server = 1;

  /// How often a call to an idempotent method may run. It is also how many servers are asked, if
  /// each turns a call away for a reason that waiting would not change.
  std::uint32_t max_attempts = 3;
  /// If set, a call to an idempotent method that has had no answer for this long is also sent to
  /// another server. The first answer counts.
  OptionalDuration hedge_after = {};
  RetryBudget retry_budget = {};
  /// For how long a call with no timeout waits for a server, or is retried. Unset, it is a second
  /// more than `peer_timeout_ms`.
  OptionalDuration retry_timeout = {};

  ClampedDuration resolve_interval = std::chrono::seconds(10);
  SessionOptions session = {};
  /// For a channel with an endpoint of its own. The scheme of a target chooses its transport.
  Options endpoint = {};
};

/// What a channel knows of one of its sessions. Later releases append fields.
struct ServerStatus {
  std::string address;
  /// OK if it is given calls; otherwise the reason why not.
  absl::Status status;
  std::size_t pending_calls = 0;
};

/// A shared handle. It keeps sessions with its servers, gives each call to one of them, and tries
/// again where that is safe. A method that is not idempotent runs at most once.
///
/// Its methods are those of a `Session`, and work from any thread unless they say otherwise.
class LIBRPC_API Channel {
 public:
  /// A handle to nothing, which refuses calls.
  Channel() = default;

  /// Makes a channel with an endpoint and a thread of its own, on which callbacks run. When its
  /// last handle goes, the calls under way end with `Cause::kShuttingDown`. Fails on a bad option
  /// or a malformed address, and does not wait for any server.
  static absl::StatusOr<Channel> create(Targets targets, const ChannelOptions& options = {});

  /// Makes one that runs in `endpoint`'s `poll()`, with no hop for calls from that thread, which
  /// must be this one. When its last handle goes, the calls under way are finished first. Either of
  /// the two may outlive the other.
  static absl::StatusOr<Channel> create(Endpoint& endpoint, Targets targets,
                                        const ChannelOptions& options = {});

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
    std::construct_at(started.on_done, std::move(on_done));
    return started.id;
  }

  absl::StatusOr<CallId> call(const MethodInfo& method, MsgBuf&& payload,
                              const CallOptions& options, Callback&& on_done) const;

  Response call_and_wait(const MethodInfo& method, Bytes payload,
                         const CallOptions& options = {}) const;
  Response call_and_wait(const MethodInfo& method, MsgBuf&& payload,
                         const CallOptions& options = {}) const;

  /// A stream moves to another server only until a message has been sent or received.
  absl::StatusOr<ClientStream> open_stream(const MethodInfo& method, Bytes payload = {},
                                           const CallOptions& options = {}) const;

  void cancel(CallId call) const;

  /// On the application's endpoint, these three are for that endpoint's thread only. The memory and
  /// the statistics are the endpoint's, in which each attempt counts as a call.
  absl::StatusOr<RegisteredMemory> register_memory(Bytes memory) const;
  std::vector<ServerStatus> servers() const;
  EndpointStats stats() const;

 private:
  /// Starts only a short call that the endpoint's thread can send at once.
  detail::StartedCall start(MethodId method, bool is_idempotent, Bytes payload,
                            const CallOptions& options) const;
  absl::StatusOr<CallId> submit(const MethodInfo& method, Bytes payload, MsgBuf* buffer,
                                const CallOptions& options, Callback&& on_done) const;

  std::shared_ptr<detail::ChannelHandle> handle_;
};

}  // namespace rpc
