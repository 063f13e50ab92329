#include "transports/dpdk/gate.h"

#include <absl/cleanup/cleanup.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "lib/net/system_error.h"

namespace rpc::dpdk {

absl::Status Gate::enable() {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0) return {};
  return net::system_error(errno, "dpdk cannot use the membarrier system call",
                           "allow it in the seccomp profile");
}

Gate::Seat::Seat(Gate& gate) : gate_(gate) {
  const std::scoped_lock lock(gate_.mutex_);
  gate_.seats_.push_back(this);
}

Gate::Seat::~Seat() {
  const std::scoped_lock lock(gate_.mutex_);
  std::erase(gate_.seats_, this);
}

void Gate::while_closed(absl::FunctionRef<void()> change) {
  const std::scoped_lock lock(mutex_);
  closed_.store(true);
  const absl::Cleanup reopen = [this] { closed_.store(false, std::memory_order_release); };
  // After this, each reader has either shown that it is inside or will see the gate closed.
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
  for (const Seat* seat : seats_) {
    // It sleeps, since the reader may be waiting for this very CPU.
    while (seat->inside_.load(std::memory_order_acquire)) {
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
  }
  change();
}

}  // namespace rpc::dpdk
