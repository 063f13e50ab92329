#include "lib/diagnostics/host_checks.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <limits>

#include "lib/base/text.h"
#include "lib/diagnostics/sysfs.h"

namespace rpc::detail {
namespace {

constexpr std::int64_t kWantedFreeHugepages = 128;
constexpr std::int64_t kHugepagesToAdd = 512;
constexpr std::int64_t kWantedMemlockBytes = std::int64_t{1} << 30;
constexpr std::int64_t kWantedSocketBufferBytes = std::int64_t{8} << 20;

bool may_pin_without_limit() {
  // The kernel honours CAP_IPC_LOCK only in the initial user namespace.
  if (is_in_user_namespace("")) return false;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

bool is_in_user_namespace(const std::string& root) {
  std::ifstream map(root + "/proc/self/uid_map");
  // A kernel without user namespaces has no such file.
  if (!map) return false;
  // The initial namespace maps every id, in one range.
  std::uint32_t inside = 0;
  std::uint32_t outside = 0;
  std::uint32_t count = 0;
  map >> inside >> outside >> count;
  return count != std::numeric_limits<std::uint32_t>::max();
}

std::optional<std::int64_t> memlock_limit_bytes() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
      may_pin_without_limit()) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(limit.rlim_cur);
}

HostCheck check_hugepages(const std::string& root) {
  const std::string pool = "/sys/kernel/mm/hugepages/hugepages-2048kB/";
  const std::int64_t total = read_integer(root + pool + "nr_hugepages").value_or(-1);
  const std::int64_t free = read_integer(root + pool + "free_hugepages").value_or(-1);
  if (total < 0 || free < 0) {
    return {.name = "hugepages", .message = "this kernel shows no pool of 2 MiB hugepages"};
  }
  HostCheck check{.name = "hugepages",
                  .ok = free >= kWantedFreeHugepages,
                  .message = concat(free, " of ", total, " hugepages of 2 MiB are free"),
                  .facts = {{"total_pages", total}, {"free_pages", free}}};
  if (!check.ok) {
    check.message += "; dpdk needs them on a real NIC, and large messages are slower without them";
    check.fix = concat("echo ", total + kHugepagesToAdd, " | sudo tee ", pool, "nr_hugepages");
  }
  return check;
}

HostCheck check_memlock(std::optional<std::int64_t> limit_bytes) {
  if (!limit_bytes) return {.name = "memlock", .message = "no limit applies to pinned memory"};
  HostCheck check{.name = "memlock",
                  .ok = *limit_bytes >= kWantedMemlockBytes,
                  .message = concat("a process may pin ", *limit_bytes, " bytes"),
                  .facts = {{"limit_bytes", *limit_bytes}}};
  if (!check.ok) {
    check.message += "; roce, infiniband and dpdk pin their queues and message buffers";
    check.fix = kMemlockFix;
  }
  return check;
}

HostCheck check_socket_buffers(const std::string& root) {
  HostCheck check{.name = "socket_buffers"};
  std::string assignments;
  for (const std::string limit : {"rmem_max", "wmem_max"}) {
    const auto bytes = read_integer(concat(root, "/proc/sys/net/core/", limit));
    if (!bytes) continue;
    check.message += concat(check.message.empty() ? "" : " and ", limit, " is ", *bytes, " bytes");
    check.facts.push_back({limit + "_bytes", *bytes});
    if (*bytes < kWantedSocketBufferBytes) {
      assignments += concat(" net.core.", limit, "=", kWantedSocketBufferBytes);
    }
  }
  if (check.facts.empty()) check.message = "this network namespace does not show the limits";
  if (!assignments.empty()) {
    check.ok = false;
    check.message += "; udp keeps fewer packets in flight with small buffers";
    check.fix = "sudo sysctl -w" + assignments;
  }
  return check;
}

HostCheck check_cpu_governor(const std::string& root) {
  const std::string cpus = "/sys/devices/system/cpu/";
  std::int64_t governed = 0;
  std::int64_t scaling = 0;
  std::string governor = "performance";
  for (const std::string& cpu : list_directory(root + cpus)) {
    const auto found = read_line(concat(root, cpus, cpu, "/cpufreq/scaling_governor"));
    if (!found) continue;
    ++governed;
    if (*found == "performance") continue;
    ++scaling;
    governor = *found;
  }
  if (governed == 0) {
    return {.name = "cpu_governor", .message = "this kernel does not control the CPUs' frequency"};
  }
  HostCheck check{.name = "cpu_governor",
                  .ok = scaling == 0,
                  .message = concat(scaling == 0 ? governed : scaling, " of ", governed,
                                    " CPUs use the governor '", governor, "'"),
                  .facts = {{"governor", governor}}};
  if (!check.ok) {
    check.message += "; changes of frequency add to latency";
    check.fix = concat("echo performance | sudo tee ", cpus, "cpu*/cpufreq/scaling_governor");
  }
  return check;
}

}  // namespace rpc::detail
