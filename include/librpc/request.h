// A call as its handler sees it.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <stop_token>
#include <utility>

#include "librpc/body.h"
#include "librpc/detail/receiver.h"
#include "librpc/metadata.h"
#include "librpc/msgbuf.h"
#include "librpc/session.h"
#include "librpc/stream.h"
#include "librpc/types.h"

namespace rpc {

namespace detail {
struct RequestState;

struct RequestParts {
  /// Null once the request is answered or moved from.
  RequestState* state = nullptr;
  Bytes payload;
  MsgBuf buffer = {};
  MethodId method = 0;
};
}  // namespace detail

/// One request, to be answered exactly once. Destroying it unanswered fails the call with
/// `Cause::kRequestDropped`.
///
/// To answer later, move the request out of the handler, on the handler's thread. It then owns its
/// payload, may be passed to any thread, and may outlive its session and endpoint; an answer that
/// no caller waits for is discarded. One thread at a time may use it. Once it is answered or moved
/// from, every method throws `UsageError` except `method`, `is_pending`, `abandoned`, `payload` and
/// `take_payload`.
class LIBRPC_API Request {
 public:
  /// For the library's use. The request takes ownership of `buffer`, or borrows `payload` if
  /// `buffer` is null.
  Request(detail::RequestState& state, MethodId method, Bytes payload, MsgBuf* buffer)
      : parts_{.state = &state, .payload = payload, .method = method} {
    if (buffer != nullptr) [[unlikely]] {
      parts_.buffer = std::move(*buffer);
    }
  }

  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() {
    if (parts_.state != nullptr) drop();
  }

  MethodId method() const { return parts_.method; }

  /// False once it is answered or moved from.
  bool is_pending() const { return parts_.state != nullptr; }

  /// The view is valid until this request is moved or destroyed, or the payload is taken. It may be
  /// unaligned.
  Bytes payload() const { return parts_.payload; }

  /// Takes ownership of the payload, and leaves `payload()` empty. A large payload is not copied.
  MsgBuf take_payload();

  /// Returns what is left of the caller's timeout, which is never negative, or nothing if the
  /// caller set none. A nested call inherits the deadline through `CallOptions::parent`.
  std::optional<Duration> time_left() const;

  /// Whether the caller has stopped waiting, because it cancelled, timed out or disconnected. Also
  /// true once the request is answered.
  bool abandoned() const;

  /// Runs `task` in the endpoint's `poll()` once the caller has reported that it stopped waiting,
  /// or the session has ended, unless the request is answered first. It replaces any earlier task.
  void on_abandoned(absl::AnyInvocable<void()> task);

  /// Returns a token that is stopped once the caller has reported that it stopped waiting, or the
  /// session has ended. A worker can pass it to a `std::condition_variable_any`.
  std::stop_token stop_token() const;

  /// What the caller sent in `CallOptions::metadata`. An interceptor may change it.
  const Metadata& metadata() const;
  Metadata& mutable_metadata();

  /// The metadata to send with the answer. With an error, it is sent only if the error and the
  /// metadata together fit in one packet.
  Metadata& response_metadata();

  /// What the caller sent in `CallOptions::body`. It is in the memory that
  /// `ServeOptions::place_body` chose, if that was set. Answering releases the body, so copy the
  /// `Body` to keep it.
  const Body& body() const;

  /// The body to send after the response's payload, which is then limited to `kMaxHeaderBytes`. It
  /// is not sent with an error.
  Body& response_body();

  /// The stream, if the caller used `open_stream`.
  std::optional<Stream> stream() const;

  /// Runs `observer` on the endpoint's thread when the request is answered or dropped. The observer
  /// gets the status and the response's metadata, and may still change the metadata. Observers run
  /// in the reverse of the order in which they were added.
  void on_answer(absl::AnyInvocable<void(const absl::Status&, Metadata&)> observer);

  /// Returns the session on which the request arrived. The server can call its client through it.
  Session session() const;

  /// Answers with a copy of `payload`. A payload over the session's limit fails the call with
  /// `Cause::kMessageTooLarge`.
  void respond(Bytes payload = {});

  /// Answers with `payload`, and takes ownership of the buffer in place of copying it.
  void respond(MsgBuf&& payload);

  /// Fails the call with the code, message and payloads of `status`. To fit one packet, the message
  /// is truncated, and a payload that is too large is omitted, with a note in the message. The
  /// caller sees `Cause::kApplication`, whatever cause `status` had, and UNKNOWN if `status` was
  /// OK.
  void fail(const absl::Status& status);

  /// Fails the call with `status`, like `fail`, and promises that the request has had no effect.
  /// The caller sees `Cause::kRejected` and `Execution::kNotExecuted`, so a `Channel` may retry.
  void reject(const absl::Status& status);

 private:
  friend struct detail::Access;

  void drop() noexcept;

  /// Mutable because `stop_token()` is const but defers the request, which replaces its state.
  mutable detail::RequestParts parts_;
};

/// Any callable that takes a `Request`. If it throws before answering, the call fails with
/// `Cause::kHandlerThrew` and the endpoint carries on. It is move-only, and only the library can
/// call it.
using Handler =
    detail::Receiver<detail::Uses::kMany, Request, detail::RequestState&, MethodId, Bytes, MsgBuf*>;

namespace detail {
/// Passes a request to another handler without moving it, since a move would defer the request and
/// copy its payload.
LIBRPC_API void forward(Request& request, Handler& to);
}  // namespace detail

}  // namespace rpc
