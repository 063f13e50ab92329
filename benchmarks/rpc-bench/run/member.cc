#include "benchmarks/rpc-bench/run/member.h"

#include <fmt/format.h>
#include <librpc/log.h>
#include <spdlog/logger.h>

#include "benchmarks/rpc-bench/cluster/child.h"
#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/cluster/switchboard.h"
#include "benchmarks/rpc-bench/config/process_list.h"
#include "benchmarks/rpc-bench/run/member_thread.h"
#include "benchmarks/rpc-bench/run/placement.h"
#include "benchmarks/rpc-bench/workloads/workload.h"
#include "report/environment.h"

namespace rpc::bench {
namespace {

Message next_order(Switchboard& board, const Assignment* job = nullptr) {
  while (true) {
    if (job != nullptr && was_interrupted.exchange(false)) job->report_failure(kInterruptedText);
    std::optional<Switchboard::Arrival> arrival = board.next();
    if (arrival) return std::move(arrival->message);
  }
}

}  // namespace

SettingTexts Assignment::settings_for(int thread) const {
  const Seat& seat = setup.seats.at(thread);
  HostAndPort address = parse_host_and_port(setup.address).value();
  if (thread > 0) address.port = 0;
  SettingTexts settings = config.library_settings();
  settings["address"] = address.is_literal() ? address.text() : fmt::format(":{}", address.port);
  // On loopback, dpdk runs over memif and has no use for a port.
  if (!address.is_loopback() || config.text("transport") != "dpdk") {
    if (const auto device = device_by_port(config, thread, seat.cpu)) settings["device"] = *device;
  }
  // A thread that spins keeps the one that it waits for off their CPU. Workers inherit that CPU.
  const bool shares_cpu = seat.is_shared || plan.of({setup.process, thread}).has_workers;
  settings.emplace("wait", shares_cpu ? "epoll" : "spin");
  if (shares_cpu) settings.emplace("spin_us", "0");
  return settings;
}

void Assignment::announce(int thread, const std::string& address) const {
  HostAndPort reachable = parse_host_and_port(setup.address).value();
  reachable.port = std::stoi(address.substr(address.rfind(':') + 1));
  launcher.send(message::Listening{plan.of({setup.process, thread}).index, reachable.text()});
}

void Assignment::report_failure(const std::string& reason) const {
  launcher.send(message::Failure{fmt::format("process {}: {}", setup.process, reason)});
}

int run_member() {
  catch_interrupts();
  SocketLink launcher(MemberLink::kDescriptor);
  Switchboard board(true);
  board.add(0, launcher);
  const Message first = next_order(board);
  const auto* setup = std::get_if<message::Setup>(&first);
  if (setup == nullptr) throw std::runtime_error("only rpc-bench itself runs 'rpc-bench member'");

  Config config(workload_named(setup->workload));
  config.set_all(setup->settings, Source::kFlag);
  const Plan plan = make_plan(config);
  if (config.flag("sm_verbose")) logger()->set_level(spdlog::level::info);

  const Assignment job{*setup, config, plan, launcher};
  const auto start_thread = setup->is_baseline ? start_echo_thread : start_worker_thread;
  std::vector<std::unique_ptr<MemberThread>> threads;
  while (threads.size() < setup->seats.size()) {
    threads.push_back(start_thread(job, static_cast<int>(threads.size())));
  }
  while (true) {
    const auto order = std::make_shared<const Message>(next_order(board, &job));
    if (std::holds_alternative<message::Finish>(*order) || board.empty()) break;
    for (const auto& thread : threads) thread->order(order);
  }

  std::vector<ThreadRecord> records;
  for (const auto& thread : threads) {
    if (std::optional<ThreadRecord> record = thread->finish())
      records.push_back(*std::move(record));
  }
  ProcessRecord process = describe_process(setup->process);
  process.threads = std::move(records);
  launcher.send(std::move(process));
  return 0;
}

}  // namespace rpc::bench
