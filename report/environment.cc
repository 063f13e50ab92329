#include "report/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gnu/libc-version.h>
#include <librpc/diagnostics.h>
#include <librpc/version.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <spdlog/version.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <system_error>

#include "report/cpu_quota.h"

namespace rpc::bench {
namespace {

Value number_or_text(const std::string& text) {
  std::int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? Value(number) : Value(text);
}

// Reads one value from a file of "name: value" lines.
std::string field_of(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "unknown";
}

std::vector<Fact> host_facts() {
  utsname system{};
  uname(&system);
  std::vector<Fact> facts{
      {"hostname", host_name()},
      {"kernel", std::string(system.release)},
      {"architecture", std::string(system.machine)},
      {"cpu_model", field_of("/proc/cpuinfo", "model name")},
      {"online_cpus", std::int64_t{sysconf(_SC_NPROCESSORS_ONLN)}},
      {"online_numa_nodes", first_line("/sys/devices/system/node/online")},
      {"allowed_cpus", fmt::format("{}", fmt::join(allowed_cpus(), ","))},
      {"memory_bytes", std::int64_t{sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)}},
  };
  if (const auto cpus = read_cpu_quota().cpus) facts.push_back({"cpu_quota", *cpus});
  const auto add_file = [&](const std::string& name, const std::string& path) {
    const std::string line = first_line(path);
    if (!line.empty()) facts.push_back({name, number_or_text(line)});
  };

  add_file("smt", "/sys/devices/system/cpu/smt/control");
  add_file("clock_source", "/sys/devices/system/clocksource/clocksource0/current_clocksource");
  add_file("transparent_hugepages", "/sys/kernel/mm/transparent_hugepage/enabled");
  for (const char* sysctl :
       {"net.core.rmem_max", "net.core.wmem_max", "net.core.busy_poll", "net.core.busy_read",
        "net.core.netdev_max_backlog", "kernel.numa_balancing", "vm.nr_hugepages"}) {
    add_file(sysctl, "/proc/sys/" + absl::StrReplaceAll(sysctl, {{".", "/"}}));
  }
  for (const HostCheck& check : check_host()) {
    for (const Fact& fact : check.facts)
      facts.push_back({check.name + "." + fact.name, fact.value});
  }
  return facts;
}

std::vector<Fact> build_facts() {
  std::vector<Fact> facts{
      {"type", std::string(RPC_BUILD_TYPE)},
      {"sanitizers", std::string(RPC_BUILD_SANITIZERS)},
      {"compiler", std::string(RPC_BUILD_COMPILER)},
      {"compiler_flags", std::string(RPC_BUILD_FLAGS)},
      {"commit", std::string(kCommit)},
      {"librpc", std::string(version())},
      {"abseil", std::string(RPC_BUILD_ABSEIL)},
      {"spdlog", fmt::format("{}.{}.{}", SPDLOG_VER_MAJOR, SPDLOG_VER_MINOR, SPDLOG_VER_PATCH)},
      {"glibc", std::string(gnu_get_libc_version())},
      {"dpdk", std::string(RPC_BUILD_DPDK)},
      {"libibverbs", std::string(RPC_BUILD_VERBS)},
  };
  std::erase_if(facts, [](const Fact& fact) { return std::get<std::string>(fact.value).empty(); });
  return facts;
}

std::uint64_t second_number(const char* path) {
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  std::ifstream(path) >> first >> second;
  return second;
}

}  // namespace

ProcessRecord describe_process(int id) {
  // getrusage would include the peak of the process that started this one.
  std::uint64_t peak_kib = 0;
  std::istringstream(field_of("/proc/self/status", "VmHWM")) >> peak_kib;
  return {
      .id = id, .host = host_facts(), .build = build_facts(), .peak_rss_bytes = peak_kib * 1024};
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string version_text() { return fmt::format("{} (commit {})", version(), kCommit); }

std::uint64_t resident_bytes() {
  return second_number("/proc/self/statm") * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
}

CpuWait thread_cpu_wait() {
  return {Duration(second_number("/proc/thread-self/schedstat")), read_cpu_quota().throttled};
}

std::vector<int> allowed_cpus() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  if (cpus.empty()) {
    cpus.resize(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  return cpus;
}

void pin_this_thread(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) == 0) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          fmt::format("cannot run on CPU {}", fmt::join(cpus, ",")));
}

void reserve_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` takes the lowest free number.
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int numa_node_of_cpu(int cpu) {
  std::error_code absent;
  const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}", cpu);
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    int node = 0;
    if (name.starts_with("node") && absl::SimpleAtoi(name.substr(4), &node)) return node;
  }
  return -1;
}

int numa_node_of_memory(const void* memory) {
  int node = -1;
  syscall(SYS_get_mempolicy, &node, nullptr, 0, memory, MPOL_F_NODE | MPOL_F_ADDR);
  return node;
}

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

}  // namespace rpc::bench
