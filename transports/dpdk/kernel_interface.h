// The kernel's network interface for a port that the kernel shares with DPDK.
#pragma once

#include <absl/status/statusor.h>
#include <net/if.h>

#include <optional>
#include <string>

#include "lib/base/file_descriptor.h"
#include "transports/dpdk/frame.h"

namespace rpc::dpdk {

class KernelInterface {
 public:
  explicit KernelInterface(std::string name);

  const std::string& name() const { return name_; }
  std::optional<int> mtu() const;
  bool set_mtu(int mtu) const;
  /// Its first IPv4 address, or 0.
  Ip ip() const;

  /// Binds a socket that keeps the kernel from giving the address to anyone else. Port 0 in
  /// `address` is replaced by a free one.
  absl::StatusOr<net::FileDescriptor> reserve(Address& address) const;

  /// Looks `ip` up in the kernel's ARP cache.
  std::optional<Mac> neighbor(Ip ip) const;
  /// Triggers a kernel ARP request for `ip`, by sending an empty datagram to its discard port.
  void solicit(Ip ip) const;

 private:
  /// Runs an ioctl that names the interface.
  std::optional<ifreq> interface_ioctl(unsigned long request, ifreq argument = {}) const;

  std::string name_;
  net::FileDescriptor socket_;
};

}  // namespace rpc::dpdk
