// Code that sees every call of an endpoint, for tracing, authentication and logs. `Options` takes
// a list of each kind, which run in order. Several threads may run one at once.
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
  /// As in `CallOptions`. It is valid only while the interceptor runs.
  const Request* parent = nullptr;

  /// An interceptor may change these two.
  Metadata metadata;
  OptionalDuration timeout;
  /// What an interceptor adds here sees how the call ended, just before its callback and on the
  /// same thread, the last one first. If the call is refused, it sees that at once.
  std::vector<absl::AnyInvocable<void(const Response&)>> on_end = {};
};

/// Runs on the thread that makes the call, once, however often a `Channel` then tries it. An error
/// refuses the call.
using ClientInterceptor = std::function<absl::Status(OutgoingCall&)>;

/// Runs just before the handler, on the same thread. If it answers or rejects the request, neither
/// the later interceptors nor the handler run. `Request::on_answer` lets it see the outcome.
using ServerInterceptor = std::function<void(Request&)>;

}  // namespace rpc
