// The limit that cgroups put on this process's CPU time, as a container's `--cpus` does.
#pragma once

#include <librpc/types.h>

#include <optional>
#include <string>

namespace rpc::bench {

struct CpuQuota {
  /// The tightest limit on the process's cgroup or on any ancestor.
  std::optional<double> cpus = {};
  /// The total length of the periods in which a quota ran out.
  Duration throttled{};
};

/// Reads cgroups v1 and v2. Inside a container, limits on cgroups above its own are invisible.
/// `process` is the process's directory in /proc.
CpuQuota read_cpu_quota(const std::string& process = "/proc/self");

}  // namespace rpc::bench
