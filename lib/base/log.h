// Logging inside the library, without spdlog's headers.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "librpc/types.h"

namespace rpc::detail {

enum class LogLevel : std::uint8_t { kInfo, kWarning, kError };

/// Check this before formatting a message that is likely to be discarded.
bool log_enabled(LogLevel level);
void log(LogLevel level, std::string_view message);

/// Returns the message of an exception of any type.
std::string describe_exception(const std::exception_ptr& exception);

/// Limits the rate of a log message that a peer can trigger.
class LogLimiter {
 public:
  /// Whether to log now. Suppressed events still show in the endpoint's counters.
  bool allow(Time now) {
    if (now < next_allowed_) return false;
    next_allowed_ = now + kInterval;
    return true;
  }

 private:
  static constexpr Duration kInterval = std::chrono::seconds(10);

  Time next_allowed_ = Time::min();
};

}  // namespace rpc::detail
