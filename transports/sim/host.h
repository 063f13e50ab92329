// A simulated machine.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "librpc/sim.h"
#include "transports/sim/address_book.h"
#include "transports/sim/context.h"
#include "transports/sim/nic.h"
#include "transports/sim/processor.h"
#include "transports/sim/switch.h"

namespace rpc::sim {

class SimTransport;

/// Joins a processor and a NIC to the endpoint that runs on them.
class SimHost final : public Host {
 public:
  /// Every optional field of `options` must be set. The host adds a port to `home`.
  SimHost(Context& context, AddressBook& addresses, const HostOptions& options, Switch& home,
          PacketSink& wire);

  const std::string& address() const override { return addresses_.address_of(index_); }
  absl::StatusOr<Endpoint*> start(const Options& options) override;
  Endpoint* endpoint() override { return endpoint_ ? &*endpoint_ : nullptr; }
  void stop() override;
  void crash() override;
  absl::StatusOr<std::unique_ptr<Transport>> open_transport() override;
  void stall(ClampedDuration time) override;
  void refuse_sends(bool refuse) override { nic_.refuse_sends(refuse); }
  void fail_device(const absl::Status& fault) override;
  PortStats downlink_stats() const override { return downlink_.stats(); }

  /// Destroys the endpoint, with no check that it may be.
  void end() noexcept { endpoint_.reset(); }

  HostIndex index() const { return index_; }
  Nic& nic() { return nic_; }
  Port& downlink() { return downlink_; }

 private:
  friend class SimTransport;

  Duration poll_endpoint();

  Context& context_;
  const AddressBook& addresses_;
  HostIndex index_;
  HostOptions options_;
  Processor processor_;
  Nic nic_;
  /// All of the propagation delay lies here, which gives the same arrival times in fewer events.
  DelayLine cable_;
  Port& downlink_;
  /// Set by the transport, for as long as it lasts.
  SimTransport* transport_ = nullptr;
  std::optional<Endpoint> endpoint_;
};

}  // namespace rpc::sim
