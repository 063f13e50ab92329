#include "benchmarks/rpc-bench/run/member.h"

#include <fcntl.h>
#include <librpc/log.h>
#include <spdlog/logger.h>
#include <unistd.h>

#include <filesystem>

#include "benchmarks/common/checked.h"
#include "benchmarks/common/child.h"
#include "benchmarks/rpc-bench/config/process_list.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

// The descriptor on which a member finds the socket to its launcher.
constexpr int kLauncherDescriptor = 3;

class MemberLink : private Child, public SocketLink {
 public:
  MemberLink(const std::string& program, const Setup& setup)
      : Child([&] { become_member(program, setup.process); }, Output::kSocket),
        SocketLink(checked(fcntl(socket(), F_DUPFD_CLOEXEC, 0), "cannot start a process")) {
    SocketLink::send(setup);
  }

  // A member that has reported gets time to close its devices. Any other is killed at once.
  ~MemberLink() override {
    if (has_reported_) wait(std::chrono::seconds(5));
  }

  std::optional<Message> receive() override try {
    std::optional<Message> message = SocketLink::receive();
    has_reported_ |= message && std::holds_alternative<ProcessRecord>(*message);
    return message;
  } catch (const LinkClosed&) {
    const int status = wait(std::chrono::seconds(1));
    throw LinkClosed(WIFSIGNALED(status)
                         ? fmt::format("was killed by signal {}", WTERMSIG(status))
                         : fmt::format("exited with status {}", WEXITSTATUS(status)));
  }

 private:
  static void become_member(const std::string& program, int process) {
    // A terminal sends these to the whole process group, but it is the launcher that ends the run.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
    // The socket moves off standard output, so that nothing that is printed can get into it.
    dup2(STDOUT_FILENO, kLauncherDescriptor);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execute({program, "member", std::to_string(process)});
  }

  bool has_reported_ = false;
};

Setup receive_setup(Link& launcher) try {
  return std::get<Setup>(launcher.await().value());
} catch (const std::exception&) {
  throw std::runtime_error("only rpc-bench itself runs 'rpc-bench member'");
}

Config config_of_setup(const Setup& setup) {
  Config config = workload_named(setup.workload).defaults();
  config.set_all(setup.settings, Source::kFlag);
  return config;
}

}  // namespace

std::unique_ptr<Link> spawn_member(const Setup& setup) {
  // Read once, since the link changes if the program is rebuilt during a sweep.
  static const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  return std::make_unique<MemberLink>(program, setup);
}

Member::Member()
    : launcher(kLauncherDescriptor),
      setup(receive_setup(launcher)),
      config(config_of_setup(setup)),
      plan(make_plan(config)) {
  if (config.flag("sm_verbose")) logger()->set_level(spdlog::level::info);
}

void Member::report(std::vector<ThreadRecord> threads) {
  ProcessRecord process = describe_process(setup.process);
  process.threads = std::move(threads);
  launcher.send(std::move(process));
}

std::optional<Advance> Member::next_order() try {
  while (true) {
    const WallClock::time_point beat = WallClock::now() + kHeartbeatInterval;
    while (std::optional<Message> message = launcher.await(beat)) {
      auto* order = std::get_if<Advance>(&*message);
      if (order == nullptr) continue;
      return order->stage == Stage::kReported ? std::nullopt : std::optional(std::move(*order));
    }
    launcher.send(was_interrupted.exchange(false) ? Failure{kInterruptedText}
                                                  : Message(Heartbeat{}));
  }
} catch (const LinkClosed&) {
  return std::nullopt;
}

SettingTexts Member::settings_for(int thread) const {
  const Pinning& pinning = setup.threads.at(thread);
  const HostAndPort address{setup.host, thread == 0 ? setup.port : 0};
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
  const HostAndPort reachable{setup.host, std::stoi(address.substr(address.rfind(':') + 1))};
  launcher.send(
      Reached{Stage::kListening, plan.of({setup.process, thread}).index, reachable.text()});
}

}  // namespace rpc::bench
