// A simulated machine.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "librpc/sim.h"
#include "transports/sim/address_book.h"
#include "transports/sim/context.h"
#include "transports/sim/core.h"
#include "transports/sim/switch.h"
#include "transports/sim/uplink.h"

namespace rpc::sim {

/// Connects a host's cores and link to the endpoint or the server that runs on them.
class SimHost final : public Host, public PacketSink {
 public:
  /// Every optional field of `options` must be set. The host adds a port to `home`.
  SimHost(Context& context, AddressBook& addresses, const HostOptions& options, Switch& home,
          PacketSink& wire);

  const std::string& address() const override { return address_; }
  absl::StatusOr<Endpoint*> start(const Options& options) override;
  Endpoint* endpoint() override { return endpoint_ ? &*endpoint_ : nullptr; }
  void stop() override;
  void crash() override;
  absl::StatusOr<std::unique_ptr<Transport>> open_transport() override;
  void stall(ClampedDuration time) override;
  void wrap_transports(Wrapper wrap) override { wrap_ = std::move(wrap); }
  void refuse_sends(bool refuse) override;
  void fail_device(const absl::Status& fault) override;
  PortStats downlink_stats() const override { return downlink_.stats(); }
  absl::StatusOr<Server*> start_server(const ServerOptions& options) override;
  Server* server() override { return server_ ? &*server_ : nullptr; }

  /// Takes a packet from the wire.
  void accept(Packet& packet) override;

  /// Destroys the endpoint or the server, without checking whether it is running.
  void end() noexcept;

  HostIndex index() const { return index_; }
  Port& downlink() { return downlink_; }

 private:
  friend class SimTransport;
  friend class SimPlatform;

  /// Port 0 chooses a free port.
  Core& core_at(std::uint16_t port);
  absl::StatusOr<std::unique_ptr<Transport>> open_transport(Core& core);
  absl::Status check_unused() const;
  void check_may_stop() const;

  Context& context_;
  AddressBook& addresses_;
  HostIndex index_;
  std::string address_;
  HostOptions options_;
  Uplink uplink_;
  /// By port.
  std::map<std::uint16_t, Core> cores_;
  /// Models all of the propagation delay, which gives the same arrival times with fewer events.
  DelayLine propagation_delay_;
  Port& downlink_;
  Wrapper wrap_;
  bool refuses_sends_ = false;
  /// How many of the server's blocking methods are on the call stack.
  int server_waits_ = 0;
  std::optional<Endpoint> endpoint_;
  std::optional<Server> server_;
};

}  // namespace rpc::sim
