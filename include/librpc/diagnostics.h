// What this machine offers: its transports, their devices, and the settings that limit speed. These
// functions read the system and change nothing. They may block, and any thread may call them.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "librpc/types.h"

namespace rpc {

/// One device, or one port of it.
struct DeviceSurvey {
  /// The value of the `device` setting that selects this device.
  std::string name;
  /// Those of `state`, `speed_gbps`, `mtu`, `numa_node` and `interface` (the kernel's name for the
  /// device) that are known, and any other facts that the transport reports.
  std::vector<Fact> facts = {};
  /// Its IP addresses.
  std::vector<std::string> addresses = {};
  /// The entries of an RDMA port's GID table: `index`, `gid`, `type` and `interface`.
  std::vector<std::vector<Fact>> gids = {};
};

/// Whether one transport of this build can run on this machine, and on which devices.
struct TransportSurvey {
  /// Filled in by `survey_transports`.
  std::string name = {};
  /// OK if the transport can run here. Otherwise the message gives the cause and the fix.
  absl::Status status = {};
  /// Facts about the transport as a whole, such as the version of the library that it uses.
  std::vector<Fact> facts = {};
  std::vector<DeviceSurvey> devices = {};
};

/// Returns one survey for each of `transport_drivers()`. It opens no endpoint and does not start
/// DPDK.
LIBRPC_API std::vector<TransportSurvey> survey_transports();

/// A setting of the host that can slow a transport or stop it.
struct HostCheck {
  /// "hugepages", "memlock", "socket_buffers" or "cpu_governor".
  std::string name;
  bool ok = true;
  /// What was found, and its consequence.
  std::string message = {};
  /// The shell command that fixes it. Empty if `ok`.
  std::string fix = {};
  /// The values on which the message is based.
  std::vector<Fact> facts = {};
};

/// Checks the host's settings. Later releases may add checks.
LIBRPC_API std::vector<HostCheck> check_host();

}  // namespace rpc
