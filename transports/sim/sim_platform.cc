#include "transports/sim/sim_platform.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <string>
#include <utility>

#include "transports/sim/worker.h"

namespace rpc::sim {

absl::StatusOr<Endpoint> SimPlatform::open(std::size_t thread, const Options& options) {
  // The host or the server generated this address, so it always ends in a port.
  const std::string& address = *options.address;
  Core& core = host_.core_at(std::stoi(address.substr(address.rfind(':') + 1)));
  auto transport = host_.open_transport(core);
  if (!transport.ok()) return transport.status();
  cores_.resize(thread + 1);
  cores_[thread] = &core;
  return Endpoint::create(options, *std::move(transport));
}

absl::Status SimPlatform::start(std::span<detail::PolledThread* const> threads) {
  context_.check_network_thread();
  for (detail::PolledThread* thread : threads) {
    cores_[thread->index()]->pass = [thread] {
      if (!thread->is_serving()) return Duration::max();
      thread->run_guarded([thread] { thread->endpoint().poll(); });
      return thread->endpoint().prepare_to_wait();
    };
  }
  running_threads_ = threads.size();
  return absl::OkStatus();
}

void SimPlatform::run_on_each(absl::FunctionRef<void(std::size_t)> step) {
  for (std::size_t index = 0; index < running_threads_; ++index) {
    cores_[index]->processor.run([&] {
      step(index);
      return Duration::zero();
    });
  }
}

void SimPlatform::join() {
  for (Core* core : cores_) core->pass = nullptr;
  running_threads_ = 0;
}

bool SimPlatform::is_inside() const {
  return std::ranges::any_of(cores_, [](const Core* core) { return core->processor.is_running(); });
}

bool SimPlatform::sleep(Duration time) {
  const Time deadline = after(now(), time);
  if (context_.worker == nullptr) {
    run_network([] { return false; }, deadline);
    return true;
  }
  return context_.worker->sleep_until(deadline);
}

void SimPlatform::wait() {
  if (run_network([this] { return is_stopped_; }, kNever)) return;
  throw UsageError("a simulated server would wait for ever: nothing is left that could stop it");
}

bool SimPlatform::run_network(absl::FunctionRef<bool()> done, Time deadline) {
  context_.check_network_thread();
  ++host_.server_waits_;
  const absl::Cleanup leave = [this] { --host_.server_waits_; };
  while (!done()) {
    if (!context_.events.step(deadline)) return done();
  }
  return true;
}

}  // namespace rpc::sim
