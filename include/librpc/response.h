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

/// Any outcome but a success whose payload lies in a receive buffer.
struct ResponseParts {
  Bytes payload;
  MsgBuf buffer = {};
  absl::Status status = {};
  Execution execution = Execution::kExecuted;
  Metadata metadata = {};
  Body body = {};
};
}  // namespace detail

/// How a call ended. In its callback it may borrow its payload from a receive buffer. Moving it
/// makes it own the payload, after which it may be kept, on any thread, for any time. But a payload
/// in `CallOptions::response_buffer` stays there.
class LIBRPC_API Response {
 public:
  /// Made by the library.
  explicit Response(detail::ResponseParts& parts) : Response({}, nullptr, &parts) {}
  /// Made by the library: from `parts`, or with none, a success that borrows `payload`.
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
  /// Whether the handler ran, which decides whether a retry is safe. The status does not.
  Execution execution() const { return parts_ ? parts_->execution : Execution::kExecuted; }

  /// Empty unless `ok()`, or the response was only too large for the caller's own memory. Valid
  /// until this response is moved or destroyed, or the payload is taken. It is not aligned.
  Bytes payload() const { return payload_; }

  /// Takes the payload, and leaves `payload()` empty. A large one is not copied, unless it lies in
  /// `CallOptions::response_buffer`.
  MsgBuf take_payload();

  /// What the handler put in `Request::response_metadata()`. An error may have some too.
  const Metadata& metadata() const;

  /// What the handler put in `Request::response_body()`, on the terms of `payload()`. It lies in
  /// `CallOptions::response_body` if that was given. Copy it to keep it.
  const Body& body() const;

 private:
  friend struct detail::Access;

  void take(detail::ResponseParts& parts) noexcept;
  void own_payload() noexcept;

  Bytes payload_;
  /// While there are no `parts_`, the payload is borrowed, and this is the pool to copy it into.
  detail::BufferPool* pool_ = nullptr;
  std::optional<detail::ResponseParts> parts_;
};

/// Any callable that takes a `Response`. Captures of up to 32 bytes cost no allocation. If it
/// throws, `poll()` finishes its pass and then rethrows. It is move-only, and only the library can
/// call it.
using Callback = detail::Receiver<detail::Uses::kOnce, Response, Bytes, detail::BufferPool*,
                                  detail::ResponseParts*>;

}  // namespace rpc
