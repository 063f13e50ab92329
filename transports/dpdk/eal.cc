#include "transports/dpdk/eal.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <rte_alarm.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <rte_version.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <future>

#include "lib/base/log.h"
#include "lib/base/start_thread.h"
#include "lib/diagnostics/sysfs.h"
#include "lib/net/system_error.h"

namespace rpc::dpdk {
namespace {

using detail::concat;

// Room for the mbufs of one port with the default queues.
constexpr std::int64_t kNeededHugepageBytes = std::int64_t{128} << 20;
constexpr std::string_view kHugepageFix =
    "echo 512 | sudo tee /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";

struct EalState {
  std::recursive_mutex control;
  /// Empty unless this library started the EAL, or tried to.
  std::vector<std::string> arguments;
  std::vector<std::string> extra_arguments;
  /// A failed start is remembered, since the EAL cannot be started a second time.
  absl::Status failure;

  /// The process in which the EAL's threads run, or 0.
  std::atomic<pid_t> process = 0;

  std::mutex log_mutex;
  std::vector<std::string> recent_errors;
};

// Never destroyed, since DPDK's threads run until the process ends.
EalState& eal_state() {
  static auto* const state = new EalState;
  return *state;
}

// DPDK's errors are all logged as information: those that matter reach the user inside a status,
// and the rest are expected, such as the rejection of a trial flow rule.
ssize_t write_log(void* /*cookie*/, const char* text, std::size_t size) {
  constexpr std::size_t kKeptErrors = 3;
  const std::string line(absl::StripAsciiWhitespace({text, size}));
  if (!line.empty()) detail::log(detail::LogLevel::kInfo, "dpdk: " + line);
  if (!line.empty() && rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR)) {
    const std::scoped_lock lock(eal_state().log_mutex);
    if (eal_state().recent_errors.size() < kKeptErrors) eal_state().recent_errors.push_back(line);
  }
  return static_cast<ssize_t>(size);
}

bool has_option(const Config& config, std::initializer_list<std::string_view> options) {
  return std::ranges::any_of(config.eal_arguments, [&](const std::string& argument) {
    return std::ranges::any_of(
        options, [&](std::string_view option) { return argument.starts_with(option); });
  });
}

int initialize(const std::vector<std::string>& arguments) {
  // The EAL reorders `argv` and may keep pointers into it, so the strings are never freed.
  static auto* const kept = new std::vector<std::string>(arguments);
  std::string program = "librpc";
  std::vector<char*> argv = {program.data()};
  for (std::string& argument : *kept) argv.push_back(argument.data());
  argv.push_back(nullptr);
  rte_openlog_stream(fopencookie(nullptr, "w", {nullptr, write_log, nullptr, nullptr}));

  // The EAL pins its caller and makes it the main lcore, so it is started on a temporary thread.
  int error = 0;
  detail::start_thread([&] {
    if (rte_eal_init(static_cast<int>(argv.size() - 1), argv.data()) < 0) {
      error = rte_errno != 0 ? rte_errno : EINVAL;
    }
  }).join();
  return error;
}

}  // namespace

ControlLock::ControlLock() : lock_(eal_state().control) {
  const std::scoped_lock lock(eal_state().log_mutex);
  eal_state().recent_errors.clear();
}

ControlLock::ControlLock(std::try_to_lock_t) : lock_(eal_state().control, std::try_to_lock) {}

absl::Status ControlLock::error(int error, std::string_view action, std::string_view fix) const {
  const std::scoped_lock lock(eal_state().log_mutex);
  const absl::Status plain = net::system_error(std::abs(error), action);
  const std::string logged = absl::StrJoin(eal_state().recent_errors, " / ");
  return {plain.ok() ? absl::StatusCode::kUnknown : plain.code(),
          concat(plain.ok() ? std::string(action) : std::string(plain.message()),
                 logged.empty() ? "" : " (" + logged + ")", fix.empty() ? "" : "; ", fix)};
}

Machine Machine::read() {
  Machine machine;
  const std::string folder = "/sys/kernel/mm/hugepages/";
  for (const std::string& pool : detail::list_directory(folder)) {
    const std::int64_t page_kib = std::strtoll(pool.c_str() + pool.find('-') + 1, nullptr, 10);
    const std::int64_t pages = detail::read_integer(folder + pool + "/free_hugepages").value_or(0);
    machine.free_hugepage_bytes += pages * page_kib * 1024;
  }
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) machine.cpus.push_back(cpu);
  }
  return machine;
}

absl::StatusOr<std::vector<std::string>> eal_arguments(const Config& config,
                                                       const Machine& machine) {
  if (has_option(config, {"-h", "--help"})) {
    return absl::InvalidArgumentError("dpdk_eal_args asks for help, which would end the process");
  }
  const bool refuses_hugepages = has_option(config, {"--no-huge"});
  const bool arranges_hugepages = has_option(
      config, {"--file-prefix", "--huge-dir", "--in-memory", "--legacy-mem", "--proc-type"});
  const bool hugepages = !refuses_hugepages && (arranges_hugepages || machine.free_hugepage_bytes >=
                                                                          kNeededHugepageBytes);
  if (config.pci && !hugepages && !refuses_hugepages) {
    return absl::ResourceExhaustedError(concat("the device ", config.device.name(), " needs ",
                                               kNeededHugepageBytes, " bytes of hugepages, and ",
                                               machine.free_hugepage_bytes, " are free; run `",
                                               kHugepageFix, "`"));
  }

  std::vector<std::string> arguments;
  const auto add = [&](std::initializer_list<std::string> more) {
    arguments.insert(arguments.end(), more);
  };
  // One lcore, so that the EAL starts no workers.
  if (!has_option(config, {"-l", "-c", "--lcores"})) {
    add({"--lcores", concat("0@(", absl::StrJoin(machine.cpus, ","), ")")});
  }
  if (!has_option(config, {"--telemetry"})) add({"--no-telemetry"});
  if (hugepages && !arranges_hugepages) add({"--in-memory"});
  if (!hugepages) {
    add({"--no-huge", "--no-shconf"});
    if (!has_option(config, {"-m"})) add({"-m", "256"});
  }
  if (!has_option(config, {"-a", "--allow", "-b", "--block", "--no-pci"})) {
    // Allowing only the host bridge keeps the EAL from probing NICs that nobody asked for. The
    // first NIC must be named here, since the EAL chooses its IOVA mode by that device.
    if (hugepages || config.pci) add({"-a", "0000:00:00.0"});
    if (config.pci) add({"-a", config.device.text()});
    if (!hugepages && !config.pci) add({"--no-pci"});
  }
  arguments.insert(arguments.end(), config.eal_arguments.begin(), config.eal_arguments.end());
  return arguments;
}

absl::Status start_eal(const Config& config) {
  const ControlLock control;
  EalState& state = eal_state();
  if (!state.failure.ok()) return state.failure;
  if (rte_lcore_count() > 0) {
    state.process = getpid();
    if (!config.eal_arguments.empty() && config.eal_arguments != state.extra_arguments) {
      detail::log(detail::LogLevel::kWarning,
                  "dpdk_eal_args has no effect, since this process has started the EAL already");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> arguments = eal_arguments(config, Machine::read());
  if (!arguments.ok()) return arguments.status();
  state.process = getpid();
  state.arguments = *std::move(arguments);
  state.extra_arguments = config.eal_arguments;
  if (const int error = initialize(state.arguments); error != 0) {
    state.failure = control.error(
        error, concat("cannot start DPDK with `", absl::StrJoin(state.arguments, " "), "`"),
        "correct or override these with dpdk_eal_args, and start the program again");
  }
  return state.failure;
}

bool is_forked_from_eal() {
  const pid_t process = eal_state().process;
  return process != 0 && process != getpid();
}

std::vector<Fact> eal_facts() {
  // No lock is needed, since the arguments do not change once the EAL runs.
  const std::vector<std::string>& arguments = eal_state().arguments;
  return {{"version", std::string(rte_version())},
          {"eal_started_by", std::string(arguments.empty() ? "application" : "librpc")},
          {"eal_arguments", absl::StrJoin(arguments, " ")},
          {"eal_hugepages", rte_eal_has_hugepages() != 0},
          {"iova_mode", std::string(rte_eal_iova_mode() == RTE_IOVA_VA ? "va" : "pa")}};
}

std::string unique_name(std::string_view prefix) {
  static std::atomic<std::uint32_t> count = 0;
  const auto copy = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(&count) >> 12);
  return concat(prefix, absl::Hex(copy), "_", count++);
}

void register_thread() {
  // Registration fails with secondary processes or with no free lcore, which only costs speed.
  thread_local const absl::Cleanup unregister = [registered = rte_thread_register() == 0] {
    if (registered && !is_forked_from_eal()) rte_thread_unregister();
  };
}

void run_on_interrupt_thread(absl::FunctionRef<void()> task) {
  using Task = std::packaged_task<void()>;
  Task packaged(task);
  const std::future<void> done = packaged.get_future();
  // The callback moves the task out, since `packaged` may be destroyed as soon as it has run.
  const auto run = [](void* waiting) { Task(std::move(*static_cast<Task*>(waiting)))(); };
  if (rte_eal_alarm_set(1, run, &packaged) != 0) run(&packaged);
  done.wait();
}

}  // namespace rpc::dpdk
