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

/// Held around every call that sets up or asks about a device, since ethdev has no lock for them.
class Control {
 public:
  Control();
  /// For the data path, which must not wait: see `operator bool`.
  explicit Control(std::try_to_lock_t);

  explicit operator bool() const { return lock_.owns_lock(); }

  /// "`action`: reason (what DPDK logged meanwhile); `fix`". The sign of `error` is ignored.
  absl::Status error(int error, std::string_view action, std::string_view fix = {}) const;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

/// What the EAL's arguments depend on.
struct Machine {
  static Machine read();

  std::int64_t free_hugepage_bytes = 0;
  /// Those that the caller may run on.
  std::vector<int> cpus = {};
};

/// They depend as little as possible on the device, since later endpoints may want others.
absl::StatusOr<std::vector<std::string>> eal_arguments(const Config& config,
                                                       const Machine& machine);

/// Starts the EAL unless it is running. The calling thread is left as it was.
absl::Status start_eal(const Config& config);

/// Whether this process has only a copy of the EAL, which lacks its threads and may be locked.
bool is_forked_from_eal();

std::vector<Fact> eal_facts();

/// A name for a pool or a device that no other has, even in another copy of this library.
std::string unique_name(std::string_view prefix);

/// Gives the calling thread a cache in each mempool, until it ends.
[[gnu::noinline]] void register_thread();
inline void ensure_thread_registered() {
  if (rte_lcore_id() == LCORE_ID_ANY) [[unlikely]]
    register_thread();
}

/// Runs `task` on the EAL's interrupt thread and waits, so that no driver's callback runs beside
/// it.
void run_on_interrupt_thread(absl::FunctionRef<void()> task);

}  // namespace rpc::dpdk
