#include "transports/sim/host.h"

#include <algorithm>
#include <utility>

#include "lib/base/text.h"
#include "librpc/status.h"
#include "transports/sim/sim_platform.h"
#include "transports/sim/sim_transport.h"

namespace rpc::sim {

SimHost::SimHost(Context& context, AddressBook& addresses, const HostOptions& options, Switch& home,
                 PacketSink& wire)
    : context_(context),
      addresses_(addresses),
      index_(addresses.add_host()),
      address_(name_of({index_})),
      options_(options),
      uplink_(context, *options.link_gbps, wire),
      propagation_delay_(context.events, context.options.base_rtt / 2, *this),
      downlink_(home.add_port(*options.link_gbps, propagation_delay_)) {
  core_at(kFirstPort);
}

Core& SimHost::core_at(std::uint16_t port) {
  if (port == 0) {
    constexpr std::uint16_t kFirstFreePort = 32768;
    port = kFirstFreePort;
    while (cores_.contains(port) && cores_.at(port).transport != nullptr) ++port;
  }
  const Address address{index_, port};
  const auto [entry, is_new] = cores_.try_emplace(port, context_, address, options_, uplink_);
  if (is_new) {
    addresses_.add(address);
    entry->second.nic.refuse_sends(refuses_sends_);
  }
  return entry->second;
}

absl::Status SimHost::check_unused() const {
  context_.check_network_thread();
  if (!server_ && cores_.at(kFirstPort).transport == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      detail::concat(address(), " is in use: stop its ",
                     server_ ? "server" : "endpoint, or destroy its transport"));
}

absl::StatusOr<std::unique_ptr<Transport>> SimHost::open_transport() {
  if (absl::Status status = check_unused(); !status.ok()) return status;
  uplink_.set_shared(false);
  return open_transport(core_at(kFirstPort));
}

absl::StatusOr<std::unique_ptr<Transport>> SimHost::open_transport(Core& core) {
  if (core.transport != nullptr) {
    return absl::FailedPreconditionError(detail::concat(name_of(core.address), " is in use"));
  }
  core.processor.reseed();
  std::unique_ptr<Transport> transport = std::make_unique<SimTransport>(*this, core);
  return wrap_ ? wrap_(std::move(transport)) : std::move(transport);
}

absl::StatusOr<Endpoint*> SimHost::start(const Options& options) {
  auto transport = open_transport();
  if (!transport.ok()) return transport.status();
  auto created = Endpoint::create(options, *std::move(transport));
  if (!created.ok()) return created.status();
  endpoint_ = *std::move(created);
  Core& core = core_at(kFirstPort);
  core.pass = [this] {
    endpoint_->poll();
    return endpoint_->prepare_to_wait();
  };
  core.processor.request_poll();
  return endpoint();
}

absl::StatusOr<Server*> SimHost::start_server(const ServerOptions& options) {
  if (absl::Status status = check_unused(); !status.ok()) return status;
  ServerOptions own = options;
  own.address = address();
  own.more_addresses.clear();
  auto created = detail::create_server(own, std::make_unique<SimPlatform>(*this));
  if (!created.ok()) return created.status();
  uplink_.set_shared(options.threads > 1);
  server_ = *std::move(created);
  return server();
}

void SimHost::check_may_stop() const {
  context_.check_network_thread();
  const auto is_running = [](const auto& entry) { return entry.second.processor.is_running(); };
  if (server_waits_ != 0 || std::ranges::any_of(cores_, is_running)) {
    throw UsageError(detail::concat(address(), " cannot stop while its ",
                                    server_ ? "server" : "endpoint",
                                    " is in poll() or a blocking method"));
  }
}

void SimHost::stop() {
  check_may_stop();
  end();
}

void SimHost::end() noexcept {
  for (auto& [port, core] : cores_) core.pass = nullptr;
  endpoint_.reset();
  server_.reset();
}

void SimHost::crash() {
  check_may_stop();
  // A server polls once more as it is destroyed, and a crashed one must not run requests then.
  if (server_) {
    for (auto& [port, core] : cores_) core.nic.bring_down();
  }
  end();
  for (auto& [port, core] : cores_) {
    core.nic.discard_sends();
    core.processor.end_stall();
  }
  uplink_.discard();
}

void SimHost::stall(ClampedDuration time) {
  for (auto& [port, core] : cores_) {
    if (core.processor.is_executing()) return core.processor.stall(time);
  }
  for (auto& [port, core] : cores_) core.processor.stall(time);
}

void SimHost::refuse_sends(bool refuse) {
  refuses_sends_ = refuse;
  for (auto& [port, core] : cores_) core.nic.refuse_sends(refuse);
}

void SimHost::fail_device(const absl::Status& fault) {
  for (auto& [port, core] : cores_) {
    if (core.transport == nullptr) continue;
    core.transport->fail(fault);
    core.processor.request_poll();
  }
}

void SimHost::accept(Packet& packet) {
  const auto core = cores_.find(packet.to.port);
  if (core == cores_.end()) return context_.drop(packet, &NetworkStats::blocked_packets);
  core->second.nic.accept(packet);
}

}  // namespace rpc::sim
