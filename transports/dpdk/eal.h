// DPDK's process-wide state: the EAL, its log, and the lock for its control functions.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <rte_lcore.h>

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "transports/dpdk/config.h"

namespace rpc::dpdk {

/// Held around every call that configures or queries a device, since ethdev does not lock them.
class ControlLock {
 public:
  ControlLock();
  /// For the data path, which must not block. `operator bool` says whether the lock was taken.
  explicit ControlLock(std::try_to_lock_t);

  explicit operator bool() const { return lock_.owns_lock(); }

  /// Formats "`action`: reason (DPDK's logged errors); `fix`". The sign of `error` is ignored.
  absl::Status error(int error, std::string_view action, std::string_view fix = {}) const;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

/// The properties of the machine that decide the EAL's arguments.
struct Machine {
  static Machine read();

  std::int64_t free_hugepage_bytes = 0;
  /// The CPUs in the calling thread's affinity mask.
  std::vector<int> cpus = {};
};

/// The arguments depend little on the device, since later endpoints may open other devices.
absl::StatusOr<std::vector<std::string>> eal_arguments(const Config& config,
                                                       const Machine& machine);

/// Starts the EAL unless it is running. The calling thread keeps its affinity.
absl::Status start_eal(const Config& config);

/// Whether this is a forked child, whose copy of the EAL has no threads and may hold locks.
bool is_forked_from_eal();

std::vector<Fact> eal_facts();

/// Returns a name for a mempool or device that is unique even among copies of this library.
std::string unique_name(std::string_view prefix);

/// Gives the calling thread an lcore id, and so a cache in each mempool, until it exits.
[[gnu::noinline]] void register_thread();
inline void ensure_thread_registered() {
  if (rte_lcore_id() == LCORE_ID_ANY) [[unlikely]]
    register_thread();
}

/// Runs `task` on the EAL's interrupt thread and waits, so that it races with no PMD callback.
void run_on_interrupt_thread(absl::FunctionRef<void()> task);

}  // namespace rpc::dpdk
