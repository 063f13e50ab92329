#include "lib/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <utility>

#include "lib/base/fork_safe_mutex.h"
#include "librpc/log.h"

namespace rpc {
namespace {

struct LoggerSlot {
  LoggerSlot() { logger->set_level(spdlog::level::warn); }

  detail::ForkSafeMutex mutex;
  std::shared_ptr<spdlog::logger> logger =
      std::make_shared<spdlog::logger>("librpc", std::make_shared<spdlog::sinks::stderr_sink_mt>());
};

LoggerSlot& logger_slot() {
  // Never destroyed, so that an endpoint with static storage can still log.
  static auto* const kSlot = new LoggerSlot;
  return *kSlot;
}

spdlog::level::level_enum to_spdlog(detail::LogLevel level) {
  if (level == detail::LogLevel::kInfo) return spdlog::level::info;
  return level == detail::LogLevel::kWarning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

std::shared_ptr<spdlog::logger> logger() {
  const std::lock_guard lock(logger_slot().mutex);
  return logger_slot().logger;
}

void set_logger(std::shared_ptr<spdlog::logger> replacement) {
  if (replacement == nullptr) {
    replacement = std::make_shared<spdlog::logger>("librpc");
    replacement->set_level(spdlog::level::off);
  }
  const std::lock_guard lock(logger_slot().mutex);
  logger_slot().logger = std::move(replacement);
}

std::string detail::describe_exception(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "something that is not a std::exception";
  }
}

bool detail::log_enabled(LogLevel level) { return logger()->should_log(to_spdlog(level)); }

void detail::log(LogLevel level, std::string_view message) {
  logger()->log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace rpc
