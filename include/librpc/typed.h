// Typed methods, declared once for both client and server. Each function here follows the rules of
// the untyped function of the same name.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "librpc/codec.h"  // IWYU pragma: export
#include "librpc/coroutine.h"
#include "librpc/endpoint.h"

// GCC 12 warns about its own generated coroutine frames when a program's types have no linkage.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

namespace rpc {

namespace detail {
template <typename Codec, typename T>
using CodecOf = std::conditional_t<std::same_as<T, Empty>, TrivialCodec, Codec>;

// `TrivialCodec` always satisfies this, so that the `static_assert` in `Method` can explain why a
// type is rejected.
template <typename Codec, typename T>
concept MayCarry = std::same_as<CodecOf<Codec, T>, TrivialCodec> || CodecFor<Codec, T>;
}  // namespace detail

/// A method that takes an `In` and returns an `Out`, such as
/// `inline constexpr Method<Pair, int> kAdd{1, "Add"};`.
///
/// A decoded `In` may point into the payload, which stays valid until the handler finishes. A
/// decoded `Out` must own its data.
template <typename In, typename Out, typename Codec = TrivialCodec>
  requires detail::MayCarry<Codec, In> && detail::MayCarry<Codec, Out>
struct Method {
  using Input = In;
  using Output = Out;
  using InputCodec = detail::CodecOf<Codec, In>;
  using OutputCodec = detail::CodecOf<Codec, Out>;

  static_assert(CodecFor<InputCodec, In> && CodecFor<OutputCodec, Out>,
                "TrivialCodec sends an object's own bytes, so the type must be trivially copyable "
                "and default-constructible, and hold no pointer, reference, view or span. Its "
                "padding must be known too, which rules out std::optional, std::variant, a union "
                "with unused bytes and, with Clang, padded bit-fields. Give Method another codec.");

  constexpr MethodInfo info() const { return {id, name, is_idempotent}; }

  /// Only the id is sent; the name is for metrics and errors. A `Channel` may repeat a call that
  /// may have run only if `is_idempotent` is set.
  MethodId id;
  std::string_view name = {};
  bool is_idempotent = false;
};

/// Any `Method`.
template <typename M>
concept TypedMethod = requires { typename M::InputCodec; };

/// The outcome of a typed call. A request that fails to decode gives INVALID_ARGUMENT, and a
/// response that fails to decode gives DATA_LOSS with `Cause::kNone`. Both count as executed.
template <typename T>
class Reply : public absl::StatusOr<T> {
 public:
  Reply(absl::StatusOr<T> result, Execution execution, Metadata metadata = {}, Body body = {})
      : absl::StatusOr<T>(std::move(result)),
        execution_(execution),
        metadata_(std::move(metadata)),
        body_(std::move(body)) {}

  Cause cause() const { return cause_of(this->status()); }
  Execution execution() const { return execution_; }
  const Metadata& metadata() const { return metadata_; }
  const Body& body() const { return body_; }

 private:
  Execution execution_;
  Metadata metadata_;
  Body body_;
};

namespace detail {

/// Passes the encoding of `value` to `send`, as `Bytes` or as a `MsgBuf&&`.
template <typename Codec, typename T, typename Send>
auto with_encoding(const T& value, Send send) {
  // Up to this size, encoding on the stack and copying when sending is cheaper than an allocation.
  constexpr std::size_t kStackBytes = 2048;
  const std::size_t size = Codec::size(value);
  if (size <= kStackBytes) {
    std::array<std::byte, kStackBytes> small;
    Codec::encode(value, std::span(small.data(), size));
    return send(Bytes(small.data(), size));
  }
  auto large = std::make_unique_for_overwrite<std::byte[]>(size);
  const std::span bytes(large.get(), size);
  Codec::encode(value, bytes);
  return send(MsgBuf::wrap(bytes, [owner = std::move(large)] {}));
}

/// Returns the error message for a payload that fails to decode. A method from a .proto file has
/// its name in its type `M`, so a callback need not capture the name.
template <typename M = void>
std::string mismatch(const char* what, Bytes payload) {
  std::string method = "this method";
  if constexpr (requires { M::kName; }) method = M::kName;
  return std::string("the ") + what + " of " + std::to_string(payload.size()) +
         " bytes does not decode: do both sides declare " + method + " alike?";
}

template <typename M>
Reply<typename M::Output> to_reply(const Response& response) {
  // A response that only overflowed `response_buffer` is still usable, since the caller gets a
  // decoded value and not that buffer.
  const bool has_value = response.ok() || (!response.payload().empty() && response.body().empty());
  if (!has_value)
    return {response.status(), response.execution(), response.metadata(), response.body()};
  typename M::Output output{};
  if (M::OutputCodec::decode(response.payload(), output)) {
    return {std::move(output), Execution::kExecuted, response.metadata(), response.body()};
  }
  return {absl::DataLossError(mismatch<M>("response", response.payload())), Execution::kExecuted,
          response.metadata()};
}

}  // namespace detail

/// Starts a typed call on a `Session` or a `Channel`. `on_done` takes a `Reply<Out>`. If the call
/// is refused, `on_done` is destroyed without running.
template <Callable Target, TypedMethod M, std::invocable<Reply<typename M::Output>> OnDone>
absl::StatusOr<CallId> call(const Target& target, M method, const typename M::Input& input,
                            const CallOptions& options, OnDone on_done) {
  return detail::with_encoding<typename M::InputCodec>(input, [&](auto payload) {
    return target.call(method.info(), std::move(payload), options,
                       [on_done = std::move(on_done)](const Response& response) mutable {
                         on_done(detail::to_reply<M>(response));
                       });
  });
}

/// Makes a typed call and blocks until it ends.
template <Callable Target, TypedMethod M>
Reply<typename M::Output> call_and_wait(const Target& target, M method,
                                        const typename M::Input& input,
                                        const CallOptions& options = {}) {
  return detail::with_encoding<typename M::InputCodec>(input, [&](auto payload) {
    return detail::to_reply<M>(target.call_and_wait(method.info(), std::move(payload), options));
  });
}

/// Starts a typed call immediately, and returns a task that yields its `Reply`.
template <Callable Target, TypedMethod M>
Task<Reply<typename M::Output>> async_call(const Target& target, M method,
                                           const typename M::Input& input,
                                           const CallOptions& options = {}, CallId* id = nullptr) {
  const auto start = [&](auto payload) {
    return async_call(target, method.info(), std::move(payload), options, id);
  };
  Task<Response> pending = detail::with_encoding<typename M::InputCodec>(input, start);
  const Response response = co_await pending;
  co_return detail::to_reply<M>(response);
}

/// Answers a request to `method`.
template <TypedMethod M>
void respond(Request& request, M /*method*/, const typename M::Output& output) {
  detail::with_encoding<typename M::OutputCodec>(
      output, [&request](auto payload) { request.respond(std::move(payload)); });
}

namespace detail {

template <typename T>
inline constexpr bool kIsTask = false;
template <typename T>
inline constexpr bool kIsTask<Task<T>> = true;

/// Returns true if the request was meant for another method with this id, which only a generated
/// method can tell. The request has then been rejected.
template <typename M>
bool reject_if_misdirected(Request& request) {
  if constexpr (requires { M::reject_if_misdirected(request); }) {
    return M::reject_if_misdirected(request);
  }
  return false;
}

template <typename M>
bool decode_or_fail(Request& request, typename M::Input& input) {
  if (M::InputCodec::decode(request.payload(), input)) return true;
  if (reject_if_misdirected<M>(request)) return false;
  request.fail(absl::InvalidArgumentError(mismatch<M>("request", request.payload())));
  return false;
}

template <typename Function, typename In>
auto invoke_handler(Function& function, In& input, Request& request) {
  if constexpr (std::invocable<Function&, In, Request&>) {
    return function(std::move(input), request);
  } else {
    static_assert(!std::is_void_v<std::invoke_result_t<Function&, In>>,
                  "a handler that does not take the Request must return the answer");
    return function(std::move(input));
  }
}

template <typename M, typename Result>
void answer(Request& request, M method, const Result& result) {
  if constexpr (std::derived_from<Result, absl::StatusOr<typename M::Output>>) {
    result.ok() ? respond(request, method, *result) : request.fail(result.status());
  } else if constexpr (std::same_as<Result, absl::Status> &&
                       std::same_as<typename M::Output, Empty>) {
    result.ok() ? request.respond() : request.fail(result);
  } else {
    respond(request, method, result);
  }
}

template <typename M, typename Function>
Task<> run_coroutine_handler(M method, std::shared_ptr<Function> function, Request request) {
  typename M::Input input{};
  if (!decode_or_fail<M>(request, input)) co_return;
  auto task = invoke_handler(*function, input, request);
  try {
    if constexpr (std::same_as<decltype(task), Task<>>) {
      co_await task;
    } else {
      const auto result = co_await task;
      answer(request, method, result);
    }
  } catch (const EndpointDestroyed&) {
    throw;
  } catch (const std::exception& error) {
    // Nothing awaits this coroutine, so the log would otherwise not say which method threw.
    if (method.info().name.empty()) throw;
    throw std::runtime_error(std::string(method.info().name) + ": " + error.what());
  }
}

template <typename M, typename Function>
Handler to_handler(M method, Function function) {
  using Input = typename M::Input;
  using Result =
      decltype(invoke_handler(function, std::declval<Input&>(), std::declval<Request&>()));
  if constexpr (kIsTask<Result>) {
    // Shared, so that the captures outlast a handler that is replaced while it is suspended.
    return [method, shared = std::make_shared<Function>(std::move(function))](Request request) {
      run_coroutine_handler(method, shared, std::move(request));
    };
  } else {
    // Not every kind of handler needs `method`, so it is captured only if used.
    return [=, function = std::move(function)](Request request) mutable {
      Input input{};
      if (!decode_or_fail<M>(request, input)) return;
      if constexpr (std::is_void_v<Result>) {
        invoke_handler(function, input, request);
      } else {
        answer(request, method, invoke_handler(function, input, request));
      }
    };
  }
}

}  // namespace detail

/// An `Endpoint`, a `Server` or a `ServerThread`.
template <typename T>
concept Serving = requires(T& target) { target.serve(MethodInfo(0), Handler()); };

/// Serves a typed method. `handler` takes an `In`, optionally followed by a `Request&`. It returns
/// the answer as an `Out` or an `absl::StatusOr<Out>`, or is a coroutine that returns a `Task` of
/// either. If `Out` is `Empty`, it may return an `absl::Status`. A handler that returns nothing
/// answers the request itself, with `respond` or `reject`, and may move the request to answer
/// later.
template <Serving Target, TypedMethod M, typename Function>
void serve(Target& target, M method, Function handler, const ServeOptions& options = {}) {
  target.serve(method.info(), detail::to_handler(method, std::move(handler)), options);
}

/// Serves a typed method on the worker pool, where decoding and encoding also run. `handler` may
/// block, and has any of the forms that `serve` accepts.
template <Serving Target, TypedMethod M, typename Function>
void serve_on_workers(Target& target, M method, Function handler,
                      const ServeOptions& options = {}) {
  target.serve_on_workers(method.info(), detail::to_handler(method, std::move(handler)), options);
}

}  // namespace rpc

#pragma GCC diagnostic pop
