// Settles the security mode, and refuses flags that cannot work, before any process starts.
#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <librpc/sim.h>
#include <librpc/transport.h>
#include <sys/mman.h>
#include <unistd.h>

#include "benchmarks/common/checked.h"
#include "benchmarks/rpc-bench/cluster/join_keys.h"
#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

constexpr int kMaxLocalProcesses = 256;
constexpr std::int64_t kSmallestSimulatedMtu = 284;

// The key is in an anonymous file, so it disappears with the last process, even after a crash.
// Children inherit the descriptor, so its number must be above those that they get for other uses.
std::string make_key_file() {
  constexpr int kLowestDescriptor = 10;
  constexpr const char* kError = "cannot make a key";
  const std::string key = random_hex();
  const int file = checked(memfd_create("rpc-bench-key", MFD_CLOEXEC), kError);
  const absl::Cleanup close_file = [file] { close(file); };
  checked(fchmod(file, S_IRUSR), kError);
  checked(write(file, key.data(), key.size()), kError);
  return fmt::format("/proc/self/fd/{}", checked(fcntl(file, F_DUPFD, kLowestDescriptor), kError));
}

// Infers the mode from the credentials unless it was given, and generates a key if `psk` has none.
// Only children can read such a key, so this throws `BadUsage` unless `starts_every_process`.
void choose_security(Config& config, bool starts_every_process) {
  const bool has_key = config.is_given("key_file");
  const bool has_certificate = config.is_given("certificate_file") ||
                               config.is_given("private_key_file") || config.is_given("ca_file");
  if (has_key && has_certificate && !config.is_given("security")) {
    throw BadUsage("with both --key_file and a certificate's files, --security must choose");
  }
  config.choose("security",
                std::string(has_key ? "psk" : (has_certificate ? "certificate" : "none")));
  if (config.text("security") != "psk" || has_key) return;
  if (!starts_every_process) {
    throw BadUsage(
        "--security psk needs --key_file under --process_id or MPI; make one with `(umask 077; "
        "openssl rand -hex 32 > FILE)`, and give every process a copy");
  }
  static const std::string key_file = make_key_file();
  config.choose("key_file", key_file);
}

// Only the library knows which settings conflict and which credential files are usable. Starting a
// simulated endpoint asks it without opening a device. Other errors may come from the simulator
// itself, so they are left for the real run to find.
void check_library_settings(const Config& config) {
  SettingTexts settings = config.library_settings();
  settings.erase("transport");
  settings.erase("numa_node");
  settings["hugepages"] = "off";
  sim::Network network(sim::NetworkOptions{});
  const Options options{.settings = std::move(settings), .read_environment = false};
  const absl::Status status = network.add_host().start(options).status();
  if (absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
      absl::IsPermissionDenied(status)) {
    throw BadUsage("{}", std::string(status.message()));
  }
}

void check_simulator_flags(const Config& config) {
  if (config.flag("baseline")) throw BadUsage("--baseline needs a real transport, not sim");
  if (config.integer("sim_ecn_min_bytes") > config.integer("sim_ecn_max_bytes")) {
    throw BadUsage("--sim_ecn_min_bytes must be at most --sim_ecn_max_bytes");
  }
  if (config.is_given("mtu") && config.integer("mtu") < kSmallestSimulatedMtu) {
    throw BadUsage("--mtu must be at least {} when simulated", kSmallestSimulatedMtu);
  }
}

}  // namespace

void fit_to_cluster(Config& config, const Cluster& cluster) {
  if (!cluster.is_local()) config.choose_final("num_processes", std::int64_t{cluster.size});
  make_plan(config);
  choose_security(config, cluster.is_local() || config.is_simulated());
  check_library_settings(config);
  if (config.is_simulated()) return check_simulator_flags(config);
  const std::string transport = config.text("transport");
  if (std::ranges::count(transport_drivers(), transport, &TransportDriver::name) == 0) {
    throw std::runtime_error(
        fmt::format("this build has no {} transport; rpc-info lists those that it has", transport));
  }
  const int processes = config.count("num_processes");
  if (cluster.is_local()) usable_cpus(config);
  if (cluster.is_local() && processes > kMaxLocalProcesses) {
    throw BadUsage("--num_processes must be at most {} on one machine, unless simulated",
                   kMaxLocalProcesses);
  }
  if (!cluster.is_local() && processes > cluster.size) {
    throw BadUsage("--num_processes is {}, but {} were started", processes, cluster.size);
  }
}

}  // namespace rpc::bench
