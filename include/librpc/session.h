// A connection between two endpoints, and the calls made on it.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "librpc/body.h"
#include "librpc/identity.h"
#include "librpc/metadata.h"
#include "librpc/msgbuf.h"
#include "librpc/response.h"
#include "librpc/stats.h"
#include "librpc/stream.h"
#include "librpc/types.h"

namespace rpc {

class Request;

namespace detail {
class SessionHandle;
}

/// Write it with designated initializers: later releases append fields.
struct CallOptions {
  /// How long the caller will wait, queueing included. Unset, only a failed session ends the call.
  /// A response that is waiting when `poll()` finds the time up is delivered. An error that arrived
  /// too late is replaced by `Cause::kDeadlineExceeded`.
  OptionalDuration timeout = {};
  /// The application's own memory for the response's `payload()`. It must stay valid until the
  /// callback runs, and is not touched afterwards. A payload that does not fit goes to a pooled
  /// buffer, and the call then fails with `Cause::kMessageTooLarge`.
  std::span<std::byte> response_buffer = {};

  // What the rest refer to is needed only until the call has been accepted.

  /// Sent with the request.
  const Metadata* metadata = nullptr;
  /// The request that this call serves, which must not have been answered yet. The call gets at
  /// most the time that it has left, and is cancelled if it is abandoned before it is answered.
  const Request* parent = nullptr;
  /// For a `Channel` that balances by key.
  std::string_view key = {};
  /// Sent after the payload, which then is its header and has at most `kMaxHeaderBytes`.
  const Body* body = nullptr;
  /// Where the response's body lands. One that does not fit is treated as for `response_buffer`.
  const Destination* response_body = nullptr;
};

/// Names a call for `Session::cancel`. It is safe to keep after the call has ended. The default
/// names no call.
struct CallId {
  std::uint64_t value = 0;

  bool operator==(const CallId&) const = default;
};

namespace detail {
/// A call whose callback must be put in place at once. The default stands for no call.
struct StartedCall {
  Callback* on_done = nullptr;
  CallId id;
};
}  // namespace detail

/// What one side of a session does when it sends. Later releases append fields.
struct SessionOptions {
  /// The congestion controller. Unset, it is the endpoint's.
  std::optional<std::string> cc = {};
  /// A cap on what this side sends, counted in datagram bytes. 0 means none.
  double rate_limit_gbps = 0;
  /// For `Endpoint::connect` with certificates: the name that the server's must have. Unset, it is
  /// the `server_name` setting, or else the host of the address.
  std::optional<std::string> server_name = {};
};

/// A session only moves forward through these. `kClosing` refuses new calls and finishes the rest.
/// `kClosed` and `kFailed` are final.
enum class SessionState : std::uint8_t { kConnecting, kConnected, kClosing, kClosed, kFailed };

/// Such as "connected", for logs.
LIBRPC_API std::string_view to_string(SessionState state);

/// A shared handle to a session. Either side may make calls on it. Calls are independent, and may
/// run and complete in any order.
///
/// A session made by `Endpoint::connect` closes when its last handle goes, after its calls end.
/// A handle may outlive its session and its endpoint. Methods work from any thread unless they
/// say otherwise, and callbacks always run in the endpoint's `poll()`.
class LIBRPC_API Session {
 public:
  /// A handle to nothing, which refuses calls.
  Session() = default;

  /// Starts a call with a copy of `payload`; the session need not have connected yet. On success,
  /// `on_done` runs exactly once, and never inside this method. On an error the call was refused:
  /// it was not sent, and `on_done` is left as it was. From another thread, some refusals arrive
  /// through `on_done` instead. An empty `on_done`, `{}`, discards the outcome.
  absl::StatusOr<CallId> call(MethodId method, Bytes payload, const CallOptions& options,
                              Callback&& on_done) const;

  /// The same for a lambda, which is built straight in the call's record.
  template <typename Function>
    requires Callback::kHoldsInPlace<Function>
  absl::StatusOr<CallId> call(MethodId method, Bytes payload, const CallOptions& options,
                              Function on_done) const {
    const detail::StartedCall started = start(method, payload, options);
    if (started.on_done == nullptr) [[unlikely]] {
      return submit(method, payload, nullptr, options, std::move(on_done));
    }
    std::construct_at(started.on_done, std::move(on_done));
    return started.id;
  }

  /// The same with no copy. An error leaves `payload` with the caller.
  absl::StatusOr<CallId> call(MethodId method, MsgBuf&& payload, const CallOptions& options,
                              Callback&& on_done) const;

  /// Makes a call and waits for it. The endpoint's thread waits by running the endpoint, so there
  /// it throws `UsageError` inside a callback or an inline handler; what other callbacks throw
  /// meanwhile is left for the next `poll()`. Any other thread sleeps, so the endpoint's must be
  /// polling; if it is not, the wait ends 20 ms after the timeout. For that, such a call's response
  /// is copied to its `response_buffer`. A refusal is a response like any other, and
  /// `Endpoint::stop` does not end the wait.
  Response call_and_wait(MethodId method, Bytes payload, const CallOptions& options = {}) const;
  Response call_and_wait(MethodId method, MsgBuf&& payload, const CallOptions& options = {}) const;

  /// Starts a call that carries a stream beside its request and response. The timeout is for all of
  /// it. It is refused as `call` is. `options.response_buffer` must be empty.
  absl::StatusOr<ClientStream> open_stream(MethodId method, Bytes payload = {},
                                           const CallOptions& options = {}) const;

  /// Zeroed, registered memory from which a body reaches this session's peer with no copy at all on
  /// `shm`. That peer may then see all of it. The memory lasts as long as a handle to it does.
  /// Endpoint's thread only.
  absl::StatusOr<RegisteredMemory> allocate_shared(std::size_t size) const;

  /// Ends a call of this session with `Cause::kCancelled`, in the next `poll()`, without waiting
  /// for the peer. It does nothing to a call that has ended.
  void cancel(CallId call) const;

  /// Refuses new calls in both directions, and closes once those under way have ended.
  void close() const;

  SessionState state() const;

  /// OK while the session takes calls; otherwise the reason why not.
  absl::Status status() const;

  /// Whether the peer has called `Endpoint::drain`. It will soon refuse calls, so make new ones
  /// elsewhere.
  bool is_peer_draining() const;

  /// The peer's address: as given to `connect`, or as the transport describes an accepted one.
  std::string peer() const;

  /// What the peer has proved. It is empty until the session connects, and without encryption.
  PeerIdentity peer_identity() const;

  /// Replaces the options, on either side of a session. Endpoint's thread only. Fails, and
  /// changes nothing, if they are not valid or the session has ended.
  absl::Status configure(const SessionOptions& options) const;

  /// Endpoint's thread only, while the session lasts. An ended one keeps its last figures.
  SessionStats stats() const;

  /// Handles to the same session are equal and hash alike.
  bool operator==(const Session& other) const { return handle_ == other.handle_; }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Session& session) {
    return Hash::combine(std::move(hash), session.handle_.get());
  }

 private:
  friend struct detail::Access;

  /// Starts nothing if the call is refused, this is not the endpoint's thread, or the call has
  /// metadata, a parent or an interceptor.
  detail::StartedCall start(MethodId method, Bytes payload, const CallOptions& options) const;
  /// For those cases.
  absl::StatusOr<CallId> submit(MethodId method, Bytes payload, MsgBuf* buffer,
                                const CallOptions& options, Callback&& on_done) const;

  std::shared_ptr<detail::SessionHandle> handle_;
  /// On an endpoint with many sessions, what a call should start to fetch. It is never read.
  const void* cold_state_ = nullptr;
};

/// Reported for sessions of both kinds: those this endpoint made and those it accepted.
struct SessionEvent {
  enum class Kind : std::uint8_t { kConnected, kFailed, kClosed };

  /// A session has at most one `kConnected`, and then one of the other two.
  Kind kind = Kind::kConnected;
  Session session;
  /// Whether the peer made the session.
  bool accepted = false;
  /// For `kFailed`, the peer and the cause.
  absl::Status status;
};

}  // namespace rpc
