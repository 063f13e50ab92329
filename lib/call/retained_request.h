// The copy of a short request that lets a Channel retry the call if it fails.
#pragma once

#include <absl/functional/any_invocable.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "librpc/response.h"
#include "librpc/session.h"

namespace rpc::detail {

/// A call that has failed, whose callback has not run.
struct FailedCall {
  MethodInfo method;
  std::vector<std::byte> payload;
  Time deadline;
  CallId id;
  Callback on_done;
  ResponseParts outcome;
};

/// Runs in `poll()`, in place of the call's callback.
using FailureHandler = absl::AnyInvocable<void(FailedCall&)>;

/// The buffer stays with its slot and is reused, so that retaining a request costs only a copy.
struct RetainedRequest {
  std::unique_ptr<std::byte[]> bytes;
  std::size_t capacity = 0;
  std::shared_ptr<FailureHandler> on_failure;
};

}  // namespace rpc::detail
