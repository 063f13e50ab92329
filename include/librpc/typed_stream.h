// Typed streaming methods, declared once for both client and server. Each function here follows the
// rules of the untyped function of the same name.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <concepts>
#include <coroutine>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "librpc/typed.h"  // IWYU pragma: export

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

namespace rpc {

/// A streaming method whose request is an `In` and whose response is an `Out`. In between, the
/// client writes messages of type `Up`, and the server writes messages of type `Down`. A decoded
/// message may point into the stream's bytes, which stay valid until the next read.
template <typename In, typename Up, typename Down, typename Out, typename Codec = TrivialCodec>
struct StreamMethod {
  using Call = Method<In, Out, Codec>;
  using Messages = Method<Up, Down, Codec>;

  constexpr Call call() const { return {id, name, is_idempotent}; }

  /// Only the id is sent; the name is for metrics and errors. A `Channel` may repeat a call that
  /// may have run only if `is_idempotent` is set.
  MethodId id;
  std::string_view name = {};
  bool is_idempotent = false;
};

/// Server streaming, client streaming and bidirectional streaming.
template <typename In, typename Down, typename Codec = TrivialCodec>
using ServerStreamMethod = StreamMethod<In, Empty, Down, Empty, Codec>;
template <typename Up, typename Out, typename Codec = TrivialCodec>
using ClientStreamMethod = StreamMethod<Empty, Up, Empty, Out, Codec>;
template <typename Up, typename Down, typename Codec = TrivialCodec>
using TwoWayStreamMethod = StreamMethod<Empty, Up, Down, Empty, Codec>;

/// Any `StreamMethod`.
template <typename M>
concept TypedStreamMethod = requires { typename M::Messages; };

/// One side of a typed stream. A message that fails to decode cancels the stream with DATA_LOSS.
template <typename Untyped, typename Read, typename ReadCodec, typename Write, typename WriteCodec>
class TypedStream {
 public:
  explicit TypedStream(Untyped stream) : stream_(std::move(stream)) {}

  const Untyped& untyped() const { return stream_; }

  absl::Status write(const Write& message) const {
    return encode(message, [this](Bytes bytes) { return stream_.write(bytes); });
  }
  absl::Status write_and_wait(const Write& message) const {
    return encode(message, [this](Bytes bytes) { return stream_.write_and_wait(bytes); });
  }
  /// `message` need not outlive this function.
  Task<absl::Status> async_write(const Write& message) const {
    std::vector<std::byte> bytes(WriteCodec::size(message));
    WriteCodec::encode(message, bytes);
    return write_encoded(stream_, std::move(bytes));
  }
  bool is_writable() const { return stream_.is_writable(); }
  void on_writable(absl::AnyInvocable<void()> task) const { stream_.on_writable(std::move(task)); }

  std::optional<Read> try_read() const { return decode(stream_, stream_.try_read()); }
  std::optional<Read> read_and_wait() const { return decode(stream_, stream_.read_and_wait()); }
  /// The result must be awaited immediately.
  [[nodiscard]] auto async_read() const { return ReadAwaiter{{stream_}}; }
  bool is_at_end() const { return stream_.is_at_end(); }
  void on_readable(absl::AnyInvocable<void()> task) const { stream_.on_readable(std::move(task)); }

  template <std::invocable<Read> OnMessage>
  void read_each(OnMessage on_message, absl::AnyInvocable<void(const absl::Status&)> on_end) const {
    stream_.read_each(
        [stream = stream_, on_message = std::move(on_message)](Bytes bytes) mutable {
          if (std::optional<Read> message = decode(stream, bytes)) on_message(*std::move(message));
        },
        std::move(on_end));
  }

  absl::Status status() const { return stream_.status(); }
  void cancel() const { stream_.cancel(); }
  void cancel(const absl::Status& reason) const { stream_.cancel(reason); }

 private:
  struct ReadAwaiter {
    bool await_ready() { return untyped.await_ready(); }
    bool await_suspend(std::coroutine_handle<> waiter) { return untyped.await_suspend(waiter); }
    std::optional<Read> await_resume() const { return decode(untyped.stream, untyped.message); }

    detail::ReadAwaiter untyped;
  };

  template <typename Send>
  static absl::Status encode(const Write& message, Send send) {
    return detail::with_encoding<WriteCodec>(message, [&send](const auto& encoding) {
      if constexpr (std::same_as<decltype(encoding), const MsgBuf&>) {
        return send(encoding.bytes());
      } else {
        return send(encoding);
      }
    });
  }

  static Task<absl::Status> write_encoded(Untyped stream, std::vector<std::byte> bytes) {
    detail::WriteAwaiter write(stream, bytes);
    co_return co_await write;
  }

  static std::optional<Read> decode(const Stream& stream, std::optional<Bytes> bytes) {
    if (!bytes) return std::nullopt;
    std::optional<Read> message(std::in_place);
    if (ReadCodec::decode(*bytes, *message)) return message;
    stream.cancel(absl::DataLossError(detail::mismatch("stream's message", *bytes)));
    return std::nullopt;
  }

  Untyped stream_;
};

/// The server's side of a stream, which the handler of `M` receives.
template <TypedStreamMethod M, typename Messages = typename M::Messages>
using ServerStreamOf = TypedStream<Stream, typename Messages::Input, typename Messages::InputCodec,
                                   typename Messages::Output, typename Messages::OutputCodec>;

/// The client's side of a typed stream. Refer to it through the alias `ClientStreamOf`.
template <TypedStreamMethod M, typename Messages = typename M::Messages>
class TypedClientStream
    : public TypedStream<ClientStream, typename Messages::Output, typename Messages::OutputCodec,
                         typename Messages::Input, typename Messages::InputCodec> {
 public:
  using Outcome = Reply<typename M::Call::Output>;
  using TypedClientStream::TypedStream::TypedStream;

  void close_writes() const { this->untyped().close_writes(); }

  template <std::invocable<Outcome> OnDone>
  void finish(OnDone on_done) const {
    this->untyped().finish([on_done = std::move(on_done)](const Response& response) mutable {
      on_done(detail::to_reply<typename M::Call>(response));
    });
  }
  Outcome finish_and_wait() const {
    return detail::to_reply<typename M::Call>(this->untyped().finish_and_wait());
  }
  Task<Outcome> async_finish() const { return to_outcome(rpc::async_finish(this->untyped())); }

 private:
  static Task<Outcome> to_outcome(Task<Response> pending) {
    const Response response = co_await pending;
    co_return detail::to_reply<typename M::Call>(response);
  }
};

/// The client's side of a stream, which `open_stream` returns for `M`. `M` may be the `decltype` of
/// a constant.
template <TypedStreamMethod M>
using ClientStreamOf = TypedClientStream<std::remove_cv_t<M>>;

template <Callable Target, TypedStreamMethod M>
absl::StatusOr<ClientStreamOf<M>> open_stream(const Target& target, M method,
                                              const typename M::Call::Input& input = {},
                                              const CallOptions& options = {}) {
  std::vector<std::byte> payload(M::Call::InputCodec::size(input));
  M::Call::InputCodec::encode(input, payload);
  absl::StatusOr<ClientStream> stream = target.open_stream(method.call().info(), payload, options);
  if (!stream.ok()) return stream.status();
  return ClientStreamOf<M>(*std::move(stream));
}

namespace detail {

template <typename M, typename Function>
Handler to_stream_handler(M method, Function function) {
  using Input = typename M::Call::Input;
  Handler handler = to_handler(
      method.call(), [function = std::move(function)](Input input, Request& request) mutable {
        ServerStreamOf<M> stream(request.stream().value());
        if constexpr (std::invocable<Function&, Input, ServerStreamOf<M>, Request&>) {
          return function(std::move(input), std::move(stream), request);
        } else {
          static_assert(!std::is_void_v<std::invoke_result_t<Function&, Input, ServerStreamOf<M>>>,
                        "a handler that does not take the Request must return the answer");
          return function(std::move(input), std::move(stream));
        }
      });
  return [handler = std::move(handler)](Request request) mutable {
    if (request.stream()) return forward(request, handler);
    if (reject_if_misdirected<typename M::Call>(request)) return;
    request.reject(absl::InvalidArgumentError("the method has a stream: use open_stream"));
  };
}

}  // namespace detail

/// Serves a typed streaming method. `handler` takes an `In` and a `ServerStreamOf<M>`, optionally
/// followed by a `Request&`. It answers like the handler of any typed method (see typed.h), and its
/// answer ends the stream. A coroutine must take the first two parameters by value.
template <Serving Target, TypedStreamMethod M, typename Function>
void serve(Target& target, M method, Function handler, const ServeOptions& options = {}) {
  target.serve(method.call().info(), detail::to_stream_handler(method, std::move(handler)),
               options);
}

/// Serves a typed streaming method on the worker pool, where `handler` may block.
template <Serving Target, TypedStreamMethod M, typename Function>
void serve_on_workers(Target& target, M method, Function handler,
                      const ServeOptions& options = {}) {
  target.serve_on_workers(method.call().info(),
                          detail::to_stream_handler(method, std::move(handler)), options);
}

}  // namespace rpc

#pragma GCC diagnostic pop
