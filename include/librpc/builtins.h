// Built-in methods for health checks and monitoring.
#pragma once

#include "librpc/endpoint.h"
#include "librpc/types.h"

namespace rpc {

/// Answers "serving", and fails with UNAVAILABLE once the server has begun to drain.
inline constexpr MethodInfo kHealthMethod{0xffff, "librpc.Health", kIdempotent};

/// Answers with the server's `stats()` in Prometheus's text format.
inline constexpr MethodInfo kMetricsMethod{0xfffe, "librpc.Metrics", kIdempotent};

/// Serves `kHealthMethod` and `kMetricsMethod` on `endpoint`, which must not be moved afterwards. A
/// `Server` serves them without this call.
LIBRPC_API void serve_builtins(Endpoint& endpoint);

}  // namespace rpc
