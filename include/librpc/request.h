// A call as its handler sees it.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "librpc/detail/receiver.h"
#include "librpc/msgbuf.h"
#include "librpc/session.h"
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
/// throws `UsageError`, and so do `time_left()` and `session()`.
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

  /// Valid until this request is moved or destroyed, or the payload is taken. It is not aligned.
  Bytes payload() const { return parts_.payload; }

  /// Takes the payload, and leaves `payload()` empty. A large one is not copied.
  MsgBuf take_payload();

  /// What is left of the caller's timeout, never negative; nothing if it set none. Pass it on as
  /// the timeout of nested calls.
  std::optional<Duration> time_left() const;

  /// Whether the caller has stopped waiting: it cancelled, timed out or went away. True once
  /// answered.
  bool abandoned() const;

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

 private:
  friend struct detail::Access;

  void drop() noexcept;

  detail::RequestParts parts_;
};

/// Any callable that takes a `Request`. If it throws before answering, the call fails with
/// `Cause::kHandlerThrew` and the endpoint carries on. It is move-only, and only the library can
/// call it.
using Handler =
    detail::Receiver<detail::Uses::kMany, Request, detail::Ticket&, MethodId, Bytes, MsgBuf*>;

}  // namespace rpc
