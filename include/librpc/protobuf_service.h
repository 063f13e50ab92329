// Services from .proto files: what the code of protoc-gen-librpc builds on, and how to serve it.
// docs/protobuf.md is its manual.
#pragma once

#include <absl/status/status.h>

#include <concepts>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "librpc/channel.h"                 // IWYU pragma: export
#include "librpc/detail/protobuf_method.h"  // IWYU pragma: export
#include "librpc/protobuf.h"                // IWYU pragma: export
#include "librpc/server.h"                  // IWYU pragma: export
#include "librpc/typed_stream.h"            // IWYU pragma: export

namespace rpc {

/// A handler's side of a stream, from which it reads a `Read` and to which it writes a `Write`.
template <typename Read, typename Write>
using ProtobufStream = ServerStreamOf<TwoWayStreamMethod<Read, Write, ProtobufCodec>>;
template <typename Read>
using ProtobufReader = ProtobufStream<Read, Empty>;
template <typename Write>
using ProtobufWriter = ProtobufStream<Empty, Write>;

/// The options of some of a service's methods, by id. The others have the defaults.
using ServiceOptions = std::map<MethodId, ServeOptions>;

namespace detail {

/// The base of each generated `Service` and `AsyncService`.
class ProtobufService {
 public:
  virtual ~ProtobufService() = default;
};

/// What a method does until it is overridden.
inline absl::Status reject_unimplemented(Request& request, std::string_view method) {
  absl::Status status = absl::UnimplementedError(std::string(method) + " is not implemented");
  request.reject(status);
  return status;
}

/// A method may have answered the request itself, or have moved it to answer later.
template <typename M, typename Result>
void answer_if_pending(Request& request, M method, const Result& result) {
  if (request.is_pending()) answer(request, method, result);
}

template <typename M, typename Result>
Task<> answer_if_pending(Request& request, M method, Task<Result> task) {
  const Result result = co_await task;
  if (request.is_pending()) answer(request, method, result);
}

/// A handler that passes `function` what its kind of method takes.
template <typename M, typename Service, typename Function>
Handler to_service_handler(M method, Service& service, Function function) {
  if constexpr (TypedStreamMethod<M>) {
    using Input = typename M::Call::Input;
    return to_stream_handler(method, [=, &service]([[maybe_unused]] Input input,
                                                   ServerStreamOf<M> stream, Request& request) {
      if constexpr (std::same_as<Input, Empty>) {
        return answer_if_pending(request, method.call(),
                                 (service.*function)(std::move(stream), request));
      } else {
        return answer_if_pending(request, method.call(),
                                 (service.*function)(std::move(input), std::move(stream), request));
      }
    });
  } else {
    return to_handler(method, [=, &service](typename M::Input&& input, Request& request) {
      return answer_if_pending(request, method, (service.*function)(std::move(input), request));
    });
  }
}

template <typename Target, typename Service>
void serve_service(Target& target, Service& service, const ServiceOptions& options,
                   bool is_all_on_workers) {
  Service::for_each_method([&]<typename M>(M method, auto function) {
    const auto given = options.find(method.id);
    const ServeOptions chosen = given != options.end() ? given->second : ServeOptions();
    Handler handler = to_service_handler(method, service, function);
    // A plain function can use a stream only by blocking.
    if (is_all_on_workers || (TypedStreamMethod<M> && !Service::kHasCoroutines)) {
      target.serve_on_workers(method.info(), std::move(handler), chosen);
    } else {
      target.serve(method.info(), std::move(handler), chosen);
    }
  });
}

}  // namespace detail

/// Serves every method of `service`, which must outlive `target`. They run on the threads that
/// poll, and so must not block, except that the streaming methods of a `Service` run on workers.
/// Throws `UsageError` if another method with one of their ids is served.
template <Serving Target, std::derived_from<detail::ProtobufService> Service>
void serve(Target& target, Service& service, const ServiceOptions& options = {}) {
  detail::serve_service(target, service, options, false);
}

/// The same, with every method on workers, where it may block.
template <Serving Target, std::derived_from<detail::ProtobufService> Service>
void serve_on_workers(Target& target, Service& service, const ServiceOptions& options = {}) {
  detail::serve_service(target, service, options, true);
}

}  // namespace rpc
