// Wires the parts together:
//   NIC -> uplink -> fault injector -> switch -> [bottleneck -> other switch] -> delay line -> NIC
#include <deque>
#include <utility>

#include "librpc/sim.h"
#include "transports/sim/address_book.h"
#include "transports/sim/context.h"
#include "transports/sim/fault_injector.h"
#include "transports/sim/host.h"
#include "transports/sim/switch.h"
#include "transports/sim/validation.h"

namespace rpc::sim {

struct Network::World {
  /// One switch of a dumbbell, and its port towards the other. A star uses only the left one.
  struct DumbbellSide {
    Switch hub;
    Port* bottleneck = nullptr;
  };

  explicit World(const NetworkOptions& options) : context(options) {
    const double gbps = options.bottleneck_gbps.value_or(options.link_gbps);
    left.bottleneck = &left.hub.add_port(gbps, right.hub);
    right.bottleneck = &right.hub.add_port(gbps, left.hub);
  }

  SimHost& own(const Host& host) {
    const HostIndex index = static_cast<const SimHost&>(host).index();
    require(index < hosts.size() && &hosts[index] == &host, "a host", "of this network");
    return hosts[index];
  }

  Context context;
  AddressBook addresses;
  DumbbellSide left{Switch(context)};
  DumbbellSide right{Switch(context)};
  FaultInjector fault_injector{context};
  std::deque<SimHost> hosts;
  DelayQueue<absl::AnyInvocable<void()>> actions{
      context.events, [](absl::AnyInvocable<void()> action) { action(); }};
};

Network::Network(const NetworkOptions& options)
    : world_(std::make_unique<World>(validated(options))) {}

Network::~Network() {
  // Callbacks that run now may still use the network and its other hosts.
  for (std::size_t index = 0; index < world_->hosts.size(); ++index) world_->hosts[index].end();
  world_->actions.clear();
}

Host& Network::add_host(const HostOptions& options) {
  World& world = *world_;
  const Side side = options.side.value_or(world.hosts.size() % 2 == 0 ? Side::kLeft : Side::kRight);
  const bool is_left = world.context.options.topology == Topology::kStar || side == Side::kLeft;
  World::DumbbellSide& home = is_left ? world.left : world.right;
  World::DumbbellSide& away = is_left ? world.right : world.left;

  SimHost& host = world.hosts.emplace_back(world.context, world.addresses,
                                           validated(options, world.context.options), home.hub,
                                           world.fault_injector);
  world.fault_injector.add_sender(home.hub);
  home.hub.add_route(host.downlink());
  away.hub.add_route(*away.bottleneck);
  return host;
}

Time Network::now() const { return world_->context.events.now(); }

void Network::run_for(ClampedDuration time) {
  world_->context.check_network_thread();
  const Time end = after(now(), time);
  while (world_->context.events.step(end)) {
  }
}

bool Network::run_until(absl::FunctionRef<bool()> done, ClampedDuration limit) {
  world_->context.check_network_thread();
  const Time end = after(now(), limit);
  while (!done()) {
    if (!world_->context.events.step(end)) return done();
  }
  return true;
}

void Network::schedule(ClampedDuration delay, absl::AnyInvocable<void()> action) {
  require(static_cast<bool>(action), "a scheduled action", "a function");
  world_->actions.add(after(now(), delay), std::move(action));
}

void Network::set_faults(const Faults& faults) {
  world_->context.options.faults = validated(faults);
}

void Network::partition(const Host& from, const Host& to) {
  world_->fault_injector.partition(world_->own(from).index(), world_->own(to).index());
}

void Network::heal(const Host& from, const Host& to) {
  world_->fault_injector.heal(world_->own(from).index(), world_->own(to).index());
}

void Network::set_filter(absl::AnyInvocable<bool(const Datagram&)> filter) {
  if (!filter) return world_->fault_injector.set_filter(nullptr);
  world_->fault_injector.set_filter(
      [&hosts = world_->hosts, filter = std::move(filter)](const Packet& packet) mutable {
        return filter({hosts[packet.from.host], hosts[packet.to.host], packet.data(),
                       packet.from.port, packet.to.port});
      });
}

void Network::inject(const Host& from, Host& to, Bytes data) {
  require(data.size() + kHeaderBytes <= world_->context.options.mtu, "an injected datagram",
          "at most the MTU less 28 bytes");
  SimHost& receiver = world_->own(to);
  receiver.accept(
      world_->context.packets.acquire({world_->own(from).index()}, {receiver.index()}, data));
}

NetworkStats Network::stats() const { return world_->context.stats; }

PortStats Network::bottleneck_stats(Side from) const {
  return (from == Side::kLeft ? world_->left : world_->right).bottleneck->stats();
}

void Network::reset_stats() {
  world_->context.stats = {};
  world_->left.hub.reset_stats();
  world_->right.hub.reset_stats();
}

}  // namespace rpc::sim
