#include "librpc/task.h"

#include <chrono>
#include <mutex>
#include <set>
#include <string>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace rpc::detail {

void log_task_exception(const char* what) noexcept {
  // A task belongs to no endpoint or method, so the rate limit is process-wide. It allows a few
  // different messages in each interval, so that a frequent one does not hide the others.
  constexpr std::size_t kMaxMessages = 16;
  static ForkSafeMutex mutex;
  static LogLimiter limiter;
  static auto& logged = *new std::set<std::string>;
  std::unique_lock lock(mutex);
  if (limiter.allow(Time(std::chrono::steady_clock::now().time_since_epoch()))) logged.clear();
  if (logged.size() == kMaxMessages || !logged.emplace(what).second) return;
  lock.unlock();
  log(LogLevel::kWarning, concat("a coroutine that nothing awaits threw: ", what));
}

}  // namespace rpc::detail
