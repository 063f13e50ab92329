// The library prints nothing except through this logger. To configure the logger, as opposed to
// silencing it, include and link the spdlog that the library was built with.
#pragma once

#include <memory>

#include "librpc/types.h"

namespace spdlog {
class logger;
}

namespace rpc {

/// Returns the process-wide logger, which is never null. By default it writes warnings and errors
/// to standard error. Session events are logged at level info. Any thread.
LIBRPC_API std::shared_ptr<spdlog::logger> logger();

/// Replaces the process-wide logger; null silences the library. Endpoints and workers log from
/// their own threads, so the logger's sinks must be thread-safe. Any thread.
LIBRPC_API void set_logger(std::shared_ptr<spdlog::logger> replacement);

}  // namespace rpc
