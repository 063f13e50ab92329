#include "transports/dpdk/memif/memif_wire.h"

#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "lib/base/start_thread.h"
#include "lib/base/text.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {

absl::StatusOr<std::shared_ptr<Network>> MemifWire::open(const Config& config) {
  auto wire = std::make_shared<MemifWire>(config.device);
  if (absl::Status status = wire->start(config); !status.ok()) return status;
  return wire;
}

// The defaults are the driver's.
MemifWire::MemifWire(const Devargs& device)
    : device_(device),
      socket_{.path = device.get("socket").value_or("/run/memif.sock"),
              .is_abstract = device.get("socket-abstract") != "no"} {}

MemifWire::~MemifWire() {
  stop_.raise();
  if (thread_.joinable()) thread_.join();
  if (listener_ && !socket_.is_abstract) unlink(socket_.path.c_str());
}

absl::Status MemifWire::start(const Config& config) {
  if (absl::Status status = complete_arguments(config); !status.ok()) return status;
  if (absl::Status status = prepare_for_memif(config); !status.ok()) return status;
  if (rte_ether_addr mac{};
      rte_ether_unformat_addr(device_.get("mac").value_or("").c_str(), &mac) == 0) {
    properties_.mac = std::bit_cast<Mac>(mac);
  }
  if (unsigned log2 = 0; absl::SimpleAtoi(*device_.get("rsize"), &log2) && log2 < 16) {
    properties_.rx_capacity_frames = std::min(properties_.rx_capacity_frames, 1U << log2);
  }
  if (device_.get("role") == "server") {
    absl::StatusOr<net::FileDescriptor> listener = listen_on(socket_);
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
  }
  thread_ = detail::start_thread([this] { keep_linked(); });
  return absl::OkStatus();
}

absl::Status MemifWire::complete_arguments(const Config& config) {
  const Devargs defaults = memif_client(config.mtu_or_default(), config.descriptors);
  for (const char* key : {"role", "bsize", "rsize"}) {
    if (!device_.get(key)) device_.set(key, *defaults.get(key));
  }
  const auto refusal = [&](std::string_view needs) {
    return absl::InvalidArgumentError(
        detail::concat("the device '", config.device.text(), "' needs ", needs));
  };
  if (device_.get("role") != "server" && device_.get("role") != "client") {
    return refusal("role=server or role=client");
  }
  if (device_.get("zero-copy") == "yes") return refusal("zero-copy=no");
  const int frame_bytes = config.mtu_or_default() + RTE_ETHER_HDR_LEN;
  if (int bytes = 0; !absl::SimpleAtoi(*device_.get("bsize"), &bytes) || bytes < frame_bytes) {
    return refusal(detail::concat("a bsize of at least ", frame_bytes, ", or a smaller mtu"));
  }
  return absl::OkStatus();
}

net::FileDescriptor MemifWire::wait_for_peer() const {
  if (!listener_) return connect_to(socket_);
  stop_.wait_for({listener_.get()}, StopSignal::kForever);
  return accept_from(listener_.get());
}

void MemifWire::keep_linked() {
  constexpr std::chrono::milliseconds kRetry(20);
  detail::LogLimiter failure_log;
  for (; !stop_.is_raised(); stop_.wait_for({}, kRetry)) {
    const net::FileDescriptor peer = wait_for_peer();
    if (!peer) continue;
    const auto memif = MemifLink::establish(device_, peer.get(), pool(), stop_);
    if (!memif.ok()) {
      if (!absl::IsAborted(memif.status()) && failure_log.allow(shared_now())) {
        detail::log(detail::LogLevel::kWarning, std::string(memif.status().message()));
      }
      continue;
    }
    Link link = (*memif)->link(properties_.mtu);
    link.id = VirtualSwitch::kOnlyLink;
    peer_is_librpc_ = (*memif)->peer_is_librpc();
    vswitch_.add_link(link);
    // Nothing follows the handshake, so the socket becomes readable only when the peer closes it.
    stop_.wait_for({peer.get()}, StopSignal::kForever);
    vswitch_.remove_link(link.id);
  }
}

}  // namespace rpc::dpdk
