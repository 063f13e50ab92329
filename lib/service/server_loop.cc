#include "lib/service/server_loop.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

#include "lib/service/server_endpoints.h"
#include "lib/time/timespec.h"

namespace rpc::detail {

SharedLoop::SharedLoop(std::span<Endpoint> endpoints) : endpoints_(endpoints) {
  const Endpoint& first = endpoints.front();
  if (endpoints.size() == 1 || std::get<std::string>(setting_of(first, "wait").value) == "spin") {
    return;
  }
  spin_ = std::chrono::microseconds(std::get<std::int64_t>(setting_of(first, "spin_us").value));
  for (Endpoint& endpoint : endpoints) descriptors_.push_back({endpoint.fd(), POLLIN, 0});
}

void SharedLoop::run_until(absl::FunctionRef<bool()> done) {
  Endpoint& first = endpoints_.front();
  if (endpoints_.size() == 1) {
    first.run_until(done);
    return;
  }
  for (Time idle_since = kNever;;) {
    bool was_busy = false;
    for (Endpoint& endpoint : endpoints_) was_busy |= endpoint.poll();
    if (done()) return;
    if (was_busy) {
      idle_since = kNever;
      continue;
    }
    const Time now = first.now();
    idle_since = std::min(idle_since, now);
    if (now - idle_since >= spin_) sleep();
  }
}

void SharedLoop::sleep() {
  Duration timeout = Duration::max();
  for (Endpoint& endpoint : endpoints_) {
    timeout = std::min(timeout, endpoint.prepare_to_wait());
    if (timeout <= Duration::zero()) return;
  }
  const timespec limit = to_timespec(timeout);
  ppoll(descriptors_.data(), descriptors_.size(), timeout == Duration::max() ? nullptr : &limit,
        nullptr);
}

}  // namespace rpc::detail
