// Interceptors see every call of an endpoint, for tracing, authentication and logging. `Options`
// takes a list of client interceptors and a list of server interceptors, and each list runs in
// order. Several threads may run the same interceptor at once.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <functional>
#include <vector>

#include "librpc/metadata.h"
#include "librpc/request.h"
#include "librpc/response.h"
#include "librpc/types.h"

namespace rpc {

/// A call that is about to start. Later releases append fields.
struct OutgoingCall {
  MethodId method = 0;
  Bytes payload;
  /// The request given in `CallOptions::parent`, if any. It is valid only while the interceptor
  /// runs.
  const Request* parent = nullptr;

  /// An interceptor may change the metadata and the timeout.
  Metadata metadata;
  OptionalDuration timeout;
  /// An interceptor may add functions here to observe the call's outcome. They run in reverse
  /// order, just before the call's callback and on the same thread. If the call is refused, they
  /// run immediately.
  std::vector<absl::AnyInvocable<void(const Response&)>> on_end = {};
};

/// Runs once for each call, on the thread that makes it, however often a `Channel` retries it.
/// Returning an error refuses the call.
using ClientInterceptor = std::function<absl::Status(OutgoingCall&)>;

/// Runs just before the handler, on the same thread. If it answers or rejects the request, neither
/// the later interceptors nor the handler run. `Request::on_answer` lets it see the outcome.
using ServerInterceptor = std::function<void(Request&)>;

}  // namespace rpc
