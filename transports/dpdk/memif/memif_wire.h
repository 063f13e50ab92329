// A net_memif device with the user's own arguments, and one peer at a time. Unlike with the bare
// PMD, the two ends may start in either order, and each reconnects when the other restarts.
#pragma once

#include <atomic>
#include <thread>

#include "transports/dpdk/arp_network.h"
#include "transports/dpdk/memif/memif_link.h"

namespace rpc::dpdk {

class MemifWire final : public ArpNetwork {
 public:
  static absl::StatusOr<std::shared_ptr<Network>> open(const Config& config);

  explicit MemifWire(const Devargs& device);
  ~MemifWire() override;

  bool ends_on_this_host() const override { return peer_is_librpc_; }

 private:
  absl::Status start(const Config& config);
  absl::Status complete_arguments(const Config& config);
  net::FileDescriptor wait_for_peer() const;
  void keep_linked();

  Devargs device_;
  SocketName socket_;
  /// Only a server has one.
  net::FileDescriptor listener_;
  /// Describes the latest link. Any other program, such as VPP, may forward frames off this host.
  std::atomic<bool> peer_is_librpc_ = false;
  StopSignal stop_;
  std::thread thread_;
};

}  // namespace rpc::dpdk
