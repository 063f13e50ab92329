// Ordered messages in both directions, within one call. docs/streams.md is their manual.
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
/// Any thread may use it, but only one at a time may read. Its tasks run in the endpoint's
/// `poll()`, never inside these methods. One that is given after the endpoint has gone does not
/// run. The methods that wait follow the rules of `call_and_wait`.
class LIBRPC_API Stream {
 public:
  /// Queues a copy of `message`. It fails, and queues nothing, with `Cause::kOverloaded` if the
  /// stream is not writable for now, and with another cause if it never will be. Success does not
  /// mean that the message will be read: only the call's outcome can say that.
  absl::Status write(Bytes message) const;

  /// The same, and waits until the stream is writable.
  absl::Status write_and_wait(Bytes message) const;

  /// Whether `write` would either take a message or fail for good. It is false while the peer is a
  /// window behind.
  bool is_writable() const;

  /// Runs `task` once, when `is_writable()` holds. Several tasks may wait, and all of them run.
  void on_writable(absl::AnyInvocable<void()> task) const;

  /// The next message, if it has arrived. The view lasts until the next use of a method that reads,
  /// which this one and the following four do. It is not aligned.
  std::optional<Bytes> try_read() const;

  /// The next message, or nothing at the end.
  std::optional<Bytes> read_and_wait() const;

  /// Whether every message that will ever come has been read. `status()` then says whether those
  /// were all that the peer meant to send.
  bool is_at_end() const;

  /// Runs `task` once, when there may be another message, or the end has come.
  void on_readable(absl::AnyInvocable<void()> task) const;

  /// Passes each message to `on_message` as it arrives, and then `status()` to `on_end`.
  void read_each(absl::AnyInvocable<void(Bytes)> on_message,
                 absl::AnyInvocable<void(const absl::Status&)> on_end) const;

  /// OK unless the call has failed, or was cancelled by either side. On the server, it is
  /// FAILED_PRECONDITION once the request has been answered.
  absl::Status status() const;

  /// Stops reading and writing, and makes the call fail with `reason`. On the server, that takes
  /// the place of the request's answer, which must still be given. After that it does nothing.
  void cancel(const absl::Status& reason = absl::CancelledError("the stream was cancelled")) const;

 protected:
  friend struct detail::Access;

  Stream() = default;

  std::shared_ptr<detail::StreamState> handle_;
};

/// The caller's side, from `Session::open_stream` or `Channel::open_stream`. Its reading ends when
/// the call does. Dropping its last handle cancels the call, unless a `finish` method was called.
class LIBRPC_API ClientStream : public Stream {
 public:
  /// Half-closes: the handler's reading ends after the messages that were written.
  void close_writes() const;

  /// Half-closes, discards the messages that have not been read, and passes the call's outcome to
  /// `on_done`: in `poll()`, or at once if the call has ended. A second use throws `UsageError`.
  void finish(Callback on_done) const;
  Response finish_and_wait() const;

 private:
  friend struct detail::Access;

  ClientStream() = default;
};

namespace detail {
/// What `write` gives while a stream is not writable.
LIBRPC_API const absl::Status& stream_full();

/// For coroutines. Each returns false, and leaves `task`, if there is no need to wait.
LIBRPC_API bool wait_for_readable(const Stream& stream, absl::AnyInvocable<void()>& task);
LIBRPC_API bool wait_for_writable(const Stream& stream, absl::AnyInvocable<void()>& task);
}  // namespace detail

}  // namespace rpc
