#include "transports/sim/sim_platform.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <utility>

#include "lib/service/server_shard.h"
#include "transports/common/host_port.h"
#include "transports/sim/worker.h"

namespace rpc::sim {

absl::StatusOr<Endpoint> SimPlatform::open(std::size_t thread, const Options& options) {
  const absl::StatusOr<net::HostPort> address = net::parse_local_address(*options.address);
  if (!address.ok()) return address.status();
  Core& core = host_.core_at(address->port);
  auto transport = host_.open_transport(core);
  if (!transport.ok()) return transport.status();
  cores_.resize(thread + 1);
  cores_[thread] = &core;
  return Endpoint::create(options, *std::move(transport));
}

absl::Status SimPlatform::start(std::deque<detail::Shard>& shards) {
  context_.check_network_thread();
  for (detail::Shard& shard : shards) {
    shards_.push_back(&shard);
    cores_[shard.index()]->pass = [&shard] {
      if (!shard.is_serving()) return Duration::max();
      shard.run_guarded([&shard] { shard.endpoint().poll(); });
      return shard.endpoint().prepare_to_wait();
    };
  }
  return absl::OkStatus();
}

void SimPlatform::run_on_each(absl::FunctionRef<void(detail::Shard&)> step) {
  for (detail::Shard* shard : shards_) {
    cores_[shard->index()]->processor.run([&] {
      step(*shard);
      return Duration::zero();
    });
  }
}

void SimPlatform::join() {
  for (Core* core : cores_) core->pass = nullptr;
  shards_.clear();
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
