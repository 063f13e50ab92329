// The outcome of a call.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <utility>

#include "librpc/body.h"
#include "librpc/detail/receiver.h"
#include "librpc/metadata.h"
#include "librpc/msgbuf.h"
#include "librpc/status.h"
#include "librpc/types.h"

namespace rpc {

namespace detail {
class BufferPool;

/// Holds a call's outcome, except for a plain success whose payload is still in a receive buffer.
struct ResponseParts {
  Bytes payload;
  MsgBuf buffer = {};
  absl::Status status = {};
  Execution execution = Execution::kExecuted;
  Metadata metadata = {};
  Body body = {};
};
}  // namespace detail

/// The outcome of a call. Inside its callback, a response may borrow its payload from a receive
/// buffer. Moving the response makes it own the payload, after which it may be kept for any time,
/// on any thread. A payload in `CallOptions::response_buffer` always stays in that buffer.
class LIBRPC_API Response {
 public:
  /// For the library's use.
  explicit Response(detail::ResponseParts& parts) : Response({}, nullptr, &parts) {}
  /// For the library's use. If `parts` is null, the response is a success that borrows `payload`.
  Response(Bytes payload, detail::BufferPool* pool, detail::ResponseParts* parts)
      : payload_(payload), pool_(pool) {
    if (parts != nullptr) [[unlikely]] {
      take(*parts);
    }
  }

  Response(Response&& other) noexcept { *this = std::move(other); }
  Response& operator=(Response&& other) noexcept;
  Response(const Response&) = delete;
  Response& operator=(const Response&) = delete;
  ~Response() = default;

  bool ok() const { return !parts_ || parts_->status.ok(); }
  const absl::Status& status() const;
  Cause cause() const { return cause_of(status()); }
  /// Whether the handler ran. Use this, and not the status code, to decide whether a retry is safe.
  Execution execution() const { return parts_ ? parts_->execution : Execution::kExecuted; }

  /// The payload is empty unless the call succeeded, or failed only because the response did not
  /// fit the caller's own memory. The view is valid until this response is moved or destroyed, or
  /// the payload is taken. It may be unaligned.
  Bytes payload() const { return payload_; }

  /// Takes ownership of the payload, and leaves `payload()` empty. A large payload is not copied,
  /// unless it is in `CallOptions::response_buffer`.
  MsgBuf take_payload();

  /// What the handler put in `Request::response_metadata()`. A failed call may have metadata too.
  const Metadata& metadata() const;

  /// What the handler put in `Request::response_body()`. It is present in the same cases as
  /// `payload()`, and is in `CallOptions::response_body` if that was given. Copy the `Body` to keep
  /// it after this response is moved or destroyed.
  const Body& body() const;

 private:
  friend struct detail::Access;

  void take(detail::ResponseParts& parts) noexcept;
  void own_payload() noexcept;

  Bytes payload_;
  /// The pool into which a borrowed payload is copied. The payload is borrowed while `parts_` is
  /// empty.
  detail::BufferPool* pool_ = nullptr;
  std::optional<detail::ResponseParts> parts_;
};

/// Any callable that takes a `Response`. Captures of up to 32 bytes cost no allocation. If it
/// throws, `poll()` finishes its pass and then rethrows. It is move-only, and only the library can
/// call it.
using Callback = detail::Receiver<detail::Uses::kOnce, Response, Bytes, detail::BufferPool*,
                                  detail::ResponseParts*>;

}  // namespace rpc
