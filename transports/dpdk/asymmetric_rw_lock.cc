#include "transports/dpdk/asymmetric_rw_lock.h"

#include <absl/cleanup/cleanup.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "lib/net/system_error.h"

namespace rpc::dpdk {

absl::Status AsymmetricRwLock::enable() {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0) return {};
  return net::system_error(errno, "dpdk cannot use the membarrier system call",
                           "allow it in the seccomp profile");
}

AsymmetricRwLock::Reader::Reader(AsymmetricRwLock& rw_lock) : rw_lock_(rw_lock) {
  const std::scoped_lock lock(rw_lock_.mutex_);
  rw_lock_.readers_.push_back(this);
}

AsymmetricRwLock::Reader::~Reader() {
  const std::scoped_lock lock(rw_lock_.mutex_);
  std::erase(rw_lock_.readers_, this);
}

void AsymmetricRwLock::with_write_lock(absl::FunctionRef<void()> change) {
  const std::scoped_lock lock(mutex_);
  has_writer_.store(true);
  const absl::Cleanup unlock = [this] { has_writer_.store(false, std::memory_order_release); };
  // After this barrier, each reader has either published `is_reading_` or will see the writer.
  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
  for (const Reader* reader : readers_) {
    // Sleep rather than spin, since the reader may be waiting for this CPU.
    while (reader->is_reading_.load(std::memory_order_acquire)) {
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
  }
  change();
}

}  // namespace rpc::dpdk
