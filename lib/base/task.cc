#include "librpc/task.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <span>
#include <string_view>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace rpc::detail {

void log_task_exception(const char* what) noexcept {
  // A task belongs to no endpoint or method, so the rate limit is process-wide. It allows a few
  // different messages in each interval, so that a frequent one does not hide the others.
  static ForkSafeMutex mutex;
  static LogLimiter limiter;
  static std::array<std::size_t, 16> hashes;
  static std::size_t logged = 0;
  const std::size_t hash = std::hash<std::string_view>()(what);
  std::unique_lock lock(mutex);
  if (limiter.allow(Time(std::chrono::steady_clock::now().time_since_epoch()))) logged = 0;
  if (logged == hashes.size() || std::ranges::count(std::span(hashes).first(logged), hash) != 0)
    return;
  hashes[logged++] = hash;
  lock.unlock();
  log(LogLevel::kWarning, concat("a coroutine that nothing awaits threw: ", what));
}

}  // namespace rpc::detail
