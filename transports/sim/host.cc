#include "transports/sim/host.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/base/text.h"
#include "librpc/status.h"
#include "transports/sim/sim_transport.h"

namespace rpc::sim {

SimHost::SimHost(Context& context, AddressBook& addresses, const HostOptions& options, Switch& home,
                 PacketSink& wire)
    : context_(context),
      addresses_(addresses),
      index_(addresses.add()),
      options_(options),
      processor_(context, [this] { return poll_endpoint(); }),
      nic_(context, index_, options_, wire, [this] { processor_.request_poll(); }),
      cable_(context.events, context.options.base_rtt / 2, nic_),
      downlink_(home.add_port(*options.link_gbps, cable_)) {}

absl::StatusOr<std::unique_ptr<Transport>> SimHost::open_transport() {
  if (transport_ != nullptr) {
    return absl::FailedPreconditionError(
        detail::concat(address(), " is in use: stop its endpoint, or destroy its transport"));
  }
  processor_.reseed();
  return std::make_unique<SimTransport>(*this);
}

absl::StatusOr<Endpoint*> SimHost::start(const Options& options) {
  auto transport = open_transport();
  if (!transport.ok()) return transport.status();
  auto created = Endpoint::create(options, *std::move(transport));
  if (!created.ok()) return created.status();
  endpoint_ = *std::move(created);
  processor_.request_poll();
  return endpoint();
}

void SimHost::stop() {
  if (processor_.is_running()) {
    throw UsageError(detail::concat(
        address(), " cannot stop while its endpoint is in poll() or a blocking method"));
  }
  end();
}

void SimHost::crash() {
  stop();
  nic_.discard_sends();
  processor_.end_stall();
}

void SimHost::stall(ClampedDuration time) {
  // The endpoint adds timeouts to the host's clock, which so must stay well short of `kNever`.
  constexpr Time kLatest(std::chrono::years(200));
  processor_.spend(std::min<Duration>(time, kLatest - processor_.now()));
}

void SimHost::fail_device(const absl::Status& fault) {
  if (transport_ == nullptr) return;
  transport_->fail(fault);
  processor_.request_poll();
}

Duration SimHost::poll_endpoint() {
  if (!endpoint_) return Duration::max();
  endpoint_->poll();
  return endpoint_->prepare_to_wait();
}

}  // namespace rpc::sim
