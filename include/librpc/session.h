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
  /// How long the caller will wait, including time spent queued. If unset, the call waits until it
  /// is answered or its session fails. A response that has already arrived when `poll()` notices
  /// the timeout is still delivered, unless the packets ahead of it take over 100 µs. An error that
  /// arrived too late is replaced by `Cause::kDeadlineExceeded`.
  OptionalDuration timeout = {};
  /// The application's own memory for the response's `payload()`. It must stay valid until the
  /// callback runs, and is not touched afterwards. A payload that does not fit goes to a pooled
  /// buffer, and the call then fails with `Cause::kMessageTooLarge`.
  std::span<std::byte> response_buffer = {};

  // What the fields below point to must stay valid only until the call has been accepted.

  /// Sent with the request.
  const Metadata* metadata = nullptr;
  /// The request on whose behalf this call is made, which must not have been answered yet. The call
  /// inherits the parent's deadline if that is sooner, and is cancelled if the parent is abandoned
  /// before it is answered.
  const Request* parent = nullptr;
  /// Selects the server of a `Channel` that uses `Balancing::kByKey`.
  std::string_view key = {};
  /// Bulk data to send after the payload. The payload is then the body's header, and is limited to
  /// `kMaxHeaderBytes`.
  const Body* body = nullptr;
  /// The memory into which the response's body is received. A body that does not fit goes to a
  /// pooled buffer, and the call then fails with `Cause::kMessageTooLarge`.
  const Destination* response_body = nullptr;
};

/// Identifies a call for `Session::cancel`. It is safe to keep after the call has ended. The
/// default value identifies no call.
struct CallId {
  std::uint64_t value = 0;

  bool operator==(const CallId&) const = default;
};

namespace detail {
/// A call that has just started. Its callback must be stored in `*on_done` immediately. A null
/// `on_done` means that no call started.
struct StartedCall {
  Callback* on_done = nullptr;
  CallId id;
};

/// Whether a call with these options may take the fast path. It is inline so that the compiler can
/// decide it for constant options.
inline bool has_only_timeout(const CallOptions& options) {
  const auto bits = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  return (options.response_buffer.size() | bits(options.metadata) | bits(options.parent) |
          bits(options.body) | bits(options.response_body)) == 0;
}
}  // namespace detail

/// The options of one side of a session. Later releases append fields.
struct SessionOptions {
  /// The congestion controller. Unset, it is the endpoint's.
  std::optional<std::string> cc = {};
  /// A cap on what this side sends, counted in datagram bytes. 0 means none.
  double rate_limit_gbps = 0;
  /// For `Endpoint::connect` with certificates: the name that the server's certificate must have.
  /// If unset, it is the `server_name` setting, or else the host of the address.
  std::optional<std::string> server_name = {};
};

/// A session only moves forward through these states. In `kClosing` it refuses new calls and
/// finishes those in progress. `kClosed` and `kFailed` are final.
enum class SessionState : std::uint8_t { kConnecting, kConnected, kClosing, kClosed, kFailed };

/// Returns the state's name, such as "connected", for logs.
LIBRPC_API std::string_view to_string(SessionState state);

/// A shared handle to a session. Either side may make calls on it. Calls are independent, and may
/// run and complete in any order.
///
/// A session created by `Endpoint::connect` closes once its last handle is destroyed and its calls
/// have ended. A handle may outlive its session and its endpoint. Methods work from any thread
/// unless they say otherwise, and callbacks always run in the endpoint's `poll()`.
class LIBRPC_API Session {
 public:
  /// An empty handle, which refuses calls.
  Session() = default;

  /// Starts a call with a copy of `payload`; the session need not have connected yet. On success,
  /// `on_done` runs exactly once, and never inside this method. An error means that the call was
  /// refused: nothing was sent, and `on_done` is left untouched. For a call from another thread,
  /// some refusals are reported through `on_done` instead. An empty `on_done`, `{}`, discards the
  /// outcome.
  absl::StatusOr<CallId> call(MethodId method, Bytes payload, const CallOptions& options,
                              Callback&& on_done) const;

  /// Starts a call with a copy of `payload`. This overload constructs a small lambda directly in
  /// the call's record, which saves moving a `Callback`.
  template <typename Function>
    requires Callback::kHoldsInPlace<Function>
  absl::StatusOr<CallId> call(MethodId method, Bytes payload, const CallOptions& options,
                              Function on_done) const {
    const detail::StartedCall started = start(method, payload, options);
    if (started.on_done == nullptr) [[unlikely]] {
      return submit(method, payload, nullptr, options, std::move(on_done));
    }
    started.on_done->emplace(std::move(on_done));
    return started.id;
  }

  /// Starts a call that takes ownership of `payload` in place of copying it. On an error the caller
  /// keeps `payload`.
  absl::StatusOr<CallId> call(MethodId method, MsgBuf&& payload, const CallOptions& options,
                              Callback&& on_done) const;

  /// Makes a call and blocks until it ends. A refused call returns a failed `Response`, and
  /// `Endpoint::stop` does not interrupt the wait.
  ///
  /// The endpoint's thread waits by polling, so on that thread this throws `UsageError` inside a
  /// callback or an inline handler. Exceptions from other callbacks during the wait are rethrown by
  /// the next `poll()`.
  ///
  /// Any other thread sleeps, so the endpoint's thread must be polling. If it is not, the wait ends
  /// 20 ms after the timeout. To make that safe, the response to such a call is copied to its
  /// `response_buffer`, and not received there directly.
  Response call_and_wait(MethodId method, Bytes payload, const CallOptions& options = {}) const;
  Response call_and_wait(MethodId method, MsgBuf&& payload, const CallOptions& options = {}) const;

  /// Starts a call that carries a stream in addition to its request and response. The timeout
  /// covers the whole stream. It can be refused for the same reasons as `call`.
  /// `options.response_buffer` must be empty.
  absl::StatusOr<ClientStream> open_stream(MethodId method, Bytes payload = {},
                                           const CallOptions& options = {}) const;

  /// Allocates zeroed, registered memory. On `shm`, a body in this memory reaches the session's
  /// peer with no copy at all, and that peer may then read the whole allocation. The memory lives
  /// as long as a handle to it does. Endpoint's thread only.
  absl::StatusOr<RegisteredMemory> allocate_shared(std::size_t size) const;

  /// Ends a call of this session with `Cause::kCancelled`, in the next `poll()`, without waiting
  /// for the peer. It does nothing to a call that has ended.
  void cancel(CallId call) const;

  /// Refuses new calls in both directions, and closes the session once the calls in progress have
  /// ended.
  void close() const;

  SessionState state() const;

  /// Returns OK while the session accepts calls, and otherwise the reason why it does not.
  absl::Status status() const;

  /// Whether the peer has called `Endpoint::drain`. It will soon refuse calls, so make new ones
  /// elsewhere.
  bool is_peer_draining() const;

  /// The peer's address: as given to `connect`, or as the transport describes an accepted one.
  std::string peer() const;

  /// Returns the peer's authenticated identity. It is empty until the session connects, and always
  /// empty without encryption.
  PeerIdentity peer_identity() const;

  /// Replaces the options, on either side of a session. Endpoint's thread only. Fails, and
  /// changes nothing, if they are not valid or the session has ended.
  absl::Status configure(const SessionOptions& options) const;

  /// Returns a snapshot of this side of the session. While the session is open, only the endpoint's
  /// thread may call this. After it has ended, any thread gets the final values.
  SessionStats stats() const;

  /// Handles to the same session are equal and hash alike.
  bool operator==(const Session& other) const { return handle_ == other.handle_; }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Session& session) {
    return Hash::combine(std::move(hash), session.handle_.get());
  }

 private:
  friend struct detail::Access;

  /// The fast path. Starts nothing unless this is the endpoint's thread, no interceptor is
  /// installed, and the request can be written into a packet at once.
  detail::StartedCall start(MethodId method, Bytes payload, const CallOptions& options) const {
    if (!detail::has_only_timeout(options)) return {};
    return start(method, payload, options.timeout.value_or(Duration::max()));
  }
  detail::StartedCall start(MethodId method, Bytes payload, Duration timeout) const;
  /// The general path, for the calls that `start` does not take.
  absl::StatusOr<CallId> submit(MethodId method, Bytes payload, MsgBuf* buffer,
                                const CallOptions& options, Callback&& on_done) const;

  std::shared_ptr<detail::SessionHandle> handle_;
  /// The address that a call prefetches, on an endpoint with too many sessions to fit the cache. It
  /// is never dereferenced.
  const void* cold_state_ = nullptr;
};

/// A change in the state of a session, whether this endpoint initiated it or accepted it.
struct SessionEvent {
  enum class Kind : std::uint8_t { kConnected, kFailed, kClosed };

  /// A session has at most one `kConnected`, and then either `kFailed` or `kClosed`.
  Kind kind = Kind::kConnected;
  Session session;
  /// Whether the peer initiated the session.
  bool accepted = false;
  /// For `kFailed`, the error, which names the peer and the cause.
  absl::Status status;
};

}  // namespace rpc
