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
struct Ticket;

struct RequestParts {
  /// Null once the request is answered or moved from.
  Ticket* ticket = nullptr;
  Bytes payload;
  MsgBuf buffer = {};
  MethodId method = 0;
};
}  // namespace detail

/// One request, to be answered exactly once. Destroying it unanswered fails the call with
/// `Cause::kRequestDropped`.
///
/// To answer later, move it out of the handler, on the handler's thread. It then owns its payload,
/// may go to any thread, and may outlive its session and endpoint; an answer that nobody waits for
/// is discarded. One thread at a time may use it. Once it is answered or moved from, answering
/// throws `UsageError`, and so does everything else but `method`, `is_pending`, `abandoned` and the
/// payload's.
class LIBRPC_API Request {
 public:
  /// Made by the library. With no `buffer` to take over, it borrows `payload`.
  Request(detail::Ticket& ticket, MethodId method, Bytes payload, MsgBuf* buffer)
      : parts_{.ticket = &ticket, .payload = payload, .method = method} {
    if (buffer != nullptr) [[unlikely]] {
      parts_.buffer = std::move(*buffer);
    }
  }

  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() {
    if (parts_.ticket != nullptr) drop();
  }

  MethodId method() const { return parts_.method; }

  /// False once it is answered or moved from.
  bool is_pending() const { return parts_.ticket != nullptr; }

  /// Valid until this request is moved or destroyed, or the payload is taken. It is not aligned.
  Bytes payload() const { return parts_.payload; }

  /// Takes the payload, and leaves `payload()` empty. A large one is not copied.
  MsgBuf take_payload();

  /// What is left of the caller's timeout, never negative; nothing if it set none. A nested call
  /// inherits it through `CallOptions::parent`.
  std::optional<Duration> time_left() const;

  /// Whether the caller has stopped waiting: it cancelled, timed out or went away. True once
  /// answered.
  bool abandoned() const;

  /// Runs `task` in the endpoint's `poll()` once the caller has said that it stopped waiting, or
  /// the session has ended, unless the request is answered first. It replaces any earlier task.
  void on_abandoned(absl::AnyInvocable<void()> task);

  /// The same news, for a worker that waits on a `std::condition_variable_any`.
  std::stop_token stop_token() const;

  /// What the caller sent in `CallOptions::metadata`. An interceptor may change it.
  const Metadata& metadata() const;
  Metadata& mutable_metadata();

  /// What to send with the answer. With an error, it is sent only if all of that fits one packet.
  Metadata& response_metadata();

  /// What the caller sent in `CallOptions::body`. It lies where `ServeOptions::place_body` said, if
  /// that was given. Answering releases it, so copy it to keep it.
  const Body& body() const;

  /// What to send after the response's payload, which then has at most `kMaxHeaderBytes`. It is not
  /// sent with an error.
  Body& response_body();

  /// The stream, if the caller used `open_stream`.
  std::optional<Stream> stream() const;

  /// Has the endpoint's thread run `observer` when the request is answered or dropped, with the
  /// status and the response's metadata, which it may still change. The last one added runs first.
  void on_answer(absl::AnyInvocable<void(const absl::Status&, Metadata&)> observer);

  /// The session it came on, through which the server can call its client.
  Session session() const;

  /// Answers with a copy of `payload`. A payload over the session's limit fails the call with
  /// `Cause::kMessageTooLarge`.
  void respond(Bytes payload = {});

  /// Answers with `payload` itself.
  void respond(MsgBuf&& payload);

  /// Fails the call with the code, message and payloads of `status`, which must fit one packet: the
  /// message is cut, and a payload that is too large is left out, with a note in the message.
  /// The caller sees `Cause::kApplication`, whatever cause `status` had, and UNKNOWN if it was OK.
  void fail(const absl::Status& status);

  /// The same, and promises that the request has had no effect: the caller sees `Cause::kRejected`
  /// and `Execution::kNotExecuted`, so a `Channel` may try again.
  void reject(const absl::Status& status);

 private:
  friend struct detail::Access;

  void drop() noexcept;

  /// Mutable, because watching for abandonment gives the request a ticket of its own.
  mutable detail::RequestParts parts_;
};

/// Any callable that takes a `Request`. If it throws before answering, the call fails with
/// `Cause::kHandlerThrew` and the endpoint carries on. It is move-only, and only the library can
/// call it.
using Handler =
    detail::Receiver<detail::Uses::kMany, Request, detail::Ticket&, MethodId, Bytes, MsgBuf*>;

namespace detail {
/// Hands a request on with no move, which would defer it and copy its payload.
LIBRPC_API void forward(Request& request, Handler& to);
}  // namespace detail

}  // namespace rpc
