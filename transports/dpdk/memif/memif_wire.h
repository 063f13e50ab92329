// A net_memif device that the user described, with one peer at a time. Unlike the bare driver, its
// two ends start in either order, and each waits for the other to come back.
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
  /// Of the latest link. Any other program may be a switch or a router, as VPP is.
  std::atomic<bool> peer_is_librpc_ = false;
  StopSignal stop_;
  std::thread thread_;
};

}  // namespace rpc::dpdk
