// A network of one Ethernet link, on which peers are found by ARP.
#pragma once

#include <mutex>
#include <vector>

#include "lib/base/log.h"
#include "transports/dpdk/arp.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class ArpNetwork : public Network {
 public:
  absl::Status admit(LocalEndpoint& endpoint, const Config& config) override;
  void release(LocalEndpoint& endpoint) override;
  absl::StatusOr<std::optional<Path>> find(LocalEndpoint& from, const Address& peer,
                                           const Subnet& subnet) override;
  void on_other_frame(LocalEndpoint& reader, Bytes frame) override;

 protected:
  /// Sends an ARP request for `ip`. Returns the MAC if it is available immediately.
  virtual std::optional<Mac> request_mac(LocalEndpoint& from, Ip ip);

 private:
  void send(LocalEndpoint& from, const ArpMessage& message);

  std::vector<Address> addresses_;

  std::mutex mutex_;
  NeighborTable neighbors_;
  detail::LogLimiter unanswered_log_;
};

}  // namespace rpc::dpdk
