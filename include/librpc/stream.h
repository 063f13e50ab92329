// Ordered messages in both directions, within one call. See docs/streams.md.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <memory>
#include <optional>

#include "librpc/response.h"
#include "librpc/types.h"

namespace rpc {

namespace detail {
class StreamState;
}

/// A shared handle to one side of a stream. A handler gets one from `Request::stream`, and ends the
/// stream by answering the request. The messages that it wrote arrive before that answer.
///
/// Any thread may use a stream, but only one thread at a time may read. Tasks run in the endpoint's
/// `poll()`, never inside these methods. A task that is added after the endpoint has been destroyed
/// does not run. The methods that block follow the threading rules of `Session::call_and_wait`.
class LIBRPC_API Stream {
 public:
  /// Queues a copy of `message`. On failure nothing is queued. `Cause::kOverloaded` means that the
  /// stream is full for now; after any other error, retrying will not help. Success does not mean
  /// that the message will be read: only the call's outcome can confirm that.
  absl::Status write(Bytes message) const;

  /// Queues a copy of `message`, and blocks while the stream is full.
  absl::Status write_and_wait(Bytes message) const;

  /// Whether `write` would either accept a message or fail permanently. It is false while flow
  /// control blocks the stream, because the peer is a full window behind.
  bool is_writable() const;

  /// Runs `task` once, when `is_writable()` holds. Several tasks may wait, and all of them run.
  void on_writable(absl::AnyInvocable<void()> task) const;

  /// Returns the next message, if it has arrived. The view may be unaligned, and is valid until the
  /// next call of `try_read`, `read_and_wait`, `is_at_end`, `on_readable` or `read_each`.
  std::optional<Bytes> try_read() const;

  /// Blocks until the next message arrives, and returns it. Returns nothing at the end of the
  /// stream.
  std::optional<Bytes> read_and_wait() const;

  /// Whether the stream has ended and all of its messages have been read. `status()` then tells a
  /// complete stream from one that was cut short.
  bool is_at_end() const;

  /// Runs `task` once, when another message may be available or the stream has ended.
  void on_readable(absl::AnyInvocable<void()> task) const;

  /// Passes each message to `on_message` as it arrives, and then `status()` to `on_end`.
  void read_each(absl::AnyInvocable<void(Bytes)> on_message,
                 absl::AnyInvocable<void(const absl::Status&)> on_end) const;

  /// OK unless the call has failed, or was cancelled by either side. On the server, it is
  /// FAILED_PRECONDITION once the request has been answered.
  absl::Status status() const;

  /// Stops reading and writing, and fails the call with `reason`. On the server the request must
  /// still be answered, and `reason` is sent in place of that answer. Once the request has been
  /// answered, this does nothing.
  void cancel(const absl::Status& reason = absl::CancelledError("the stream was cancelled")) const;

 protected:
  friend struct detail::Access;

  Stream() = default;

  std::shared_ptr<detail::StreamState> handle_;
};

/// The caller's side of a stream, from `Session::open_stream` or `Channel::open_stream`. Reading
/// ends when the call does. Destroying the last handle cancels the call, unless a `finish` method
/// was called.
class LIBRPC_API ClientStream : public Stream {
 public:
  /// Half-closes the stream: the handler reads the messages already written, and then sees the end.
  void close_writes() const;

  /// Half-closes the stream, discards the unread messages, and passes the call's outcome to
  /// `on_done`: in `poll()`, or immediately if the call has ended. Finishing a stream twice throws
  /// `UsageError`.
  void finish(Callback on_done) const;
  /// Half-closes the stream, discards the unread messages, and blocks until the call ends.
  Response finish_and_wait() const;

 private:
  friend struct detail::Access;

  ClientStream() = default;
};

namespace detail {
/// The error that `write` returns while a stream is not writable.
LIBRPC_API const absl::Status& stream_full();

/// For coroutines. Each queues `task` and returns true if the caller has to wait, and otherwise
/// returns false and leaves `task` untouched.
LIBRPC_API bool wait_for_readable(const Stream& stream, absl::AnyInvocable<void()>& task);
LIBRPC_API bool wait_for_writable(const Stream& stream, absl::AnyInvocable<void()>& task);
}  // namespace detail

}  // namespace rpc
