#include "librpc/task.h"

#include <chrono>
#include <mutex>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace rpc::detail {

void log_task_exception(const char* what) noexcept {
  // A task belongs to no endpoint, so the rate limit is process-wide, like the logger.
  static ForkSafeMutex mutex;
  static LogLimiter limiter;
  std::unique_lock lock(mutex);
  if (!limiter.allow(Time(std::chrono::steady_clock::now().time_since_epoch()))) return;
  lock.unlock();
  log(LogLevel::kWarning, concat("a coroutine that nothing awaits threw: ", what));
}

}  // namespace rpc::detail
