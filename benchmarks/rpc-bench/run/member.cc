#include "benchmarks/rpc-bench/run/member.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <librpc/log.h>
#include <spdlog/logger.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "benchmarks/common/checked.h"
#include "benchmarks/rpc-bench/cluster/sockets.h"
#include "benchmarks/rpc-bench/config/process_list.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

// The descriptor on which a member finds the socket to its launcher.
constexpr int kLauncherDescriptor = 3;

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot start a process");
  return ends;
}

Child start_member_process(int process, int socket) {
  const absl::Cleanup close_socket = [socket] { close(socket); };
  // Read once, since the link changes if the program is rebuilt during a sweep.
  static const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  return Child([&] {
    // A terminal sends these to the whole process group, but it is the launcher that ends the run.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
    // Standard output must stay clean for `--json -`.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    fcntl(dup2(socket, kLauncherDescriptor), F_SETFD, 0);
    execute({program, "member", std::to_string(process)});
  });
}

Setup receive_setup(Link& launcher) {
  Poller poller;
  poller.add(0, launcher);
  std::optional<Poller::Arrival> first;
  while (!first) first = poller.next();
  if (auto* setup = std::get_if<Setup>(&first->message)) return std::move(*setup);
  throw std::runtime_error("only rpc-bench itself runs 'rpc-bench member'");
}

Config config_of_setup(const Setup& setup) {
  Config config = workload_named(setup.workload).defaults();
  config.set_all(setup.settings, Source::kFlag);
  return config;
}

}  // namespace

MemberLink::MemberLink(const Setup& setup) : MemberLink(setup, socket_pair()) {}

MemberLink::MemberLink(const Setup& setup, std::array<int, 2> sockets)
    : SocketLink(sockets[0]), child_(start_member_process(setup.process, sockets[1])) {
  SocketLink::send(setup);
}

MemberLink::~MemberLink() {
  // A member that has reported gets time to close its devices. Any other is killed at once.
  if (has_reported_) child_.wait(std::chrono::seconds(5));
}

std::optional<Message> MemberLink::receive() try {
  std::optional<Message> message = SocketLink::receive();
  has_reported_ |= message && std::holds_alternative<ProcessRecord>(*message);
  return message;
} catch (const LinkClosed&) {
  const int status = child_.wait(std::chrono::seconds(1));
  throw LinkClosed(WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                                       : fmt::format("exited with status {}", WEXITSTATUS(status)));
}

Member::Member()
    : launcher(kLauncherDescriptor),
      setup(receive_setup(launcher)),
      config(config_of_setup(setup)),
      plan(make_plan(config)) {
  poller_.add(0, launcher);
  if (config.flag("sm_verbose")) logger()->set_level(spdlog::level::info);
}

void Member::report(std::vector<ThreadRecord> threads) {
  ProcessRecord process = describe_process(setup.process);
  process.threads = std::move(threads);
  launcher.send(std::move(process));
}

std::optional<Advance> Member::next_order() {
  std::optional<Poller::Arrival> arrival;
  while (!arrival) {
    if (was_interrupted.exchange(false)) launcher.send(Failure{kInterruptedText});
    arrival = poller_.next();
  }
  auto* order = std::get_if<Advance>(&arrival->message);
  if (order == nullptr || order->stage == Stage::kReported) return std::nullopt;
  return std::move(*order);
}

SettingTexts Member::settings_for(int thread) const {
  const Pinning& pinning = setup.threads.at(thread);
  HostAndPort address = parse_host_and_port(setup.address).value();
  if (thread > 0) address.port = 0;
  SettingTexts settings = config.library_settings();
  settings["address"] = address.is_literal() ? address.text() : fmt::format(":{}", address.port);
  // On loopback, dpdk runs over memif and needs no NIC port.
  if (!is_loopback(address.host) || config.text("transport") != "dpdk") {
    if (const auto device = device_by_port(config, thread, pinning.cpu))
      settings["device"] = *device;
  }
  // A spinning thread would keep the thread that it waits for off their shared CPU. The library's
  // workers inherit the CPU, so they share it too.
  const bool shares_cpu = pinning.is_shared || plan.of({setup.process, thread}).has_workers;
  settings.emplace("wait", shares_cpu ? "epoll" : "spin");
  if (shares_cpu) settings.emplace("spin_us", "0");
  return settings;
}

int Member::pin(int thread) const try {
  pin_this_thread({setup.threads.at(thread).cpu});
  return setup.threads[thread].cpu;
} catch (const std::system_error&) {
  if (config.is_given("cpus") || config.is_given("numa_node")) throw;
  return -1;
}

void Member::announce(int thread, const std::string& address) {
  HostAndPort reachable = parse_host_and_port(setup.address).value();
  reachable.port = std::stoi(address.substr(address.rfind(':') + 1));
  launcher.send(
      Reached{Stage::kListening, plan.of({setup.process, thread}).index, reachable.text()});
}

}  // namespace rpc::bench
