// The limit that cgroups put on this process's CPU time, as a container's `--cpus` does.
#pragma once

#include <librpc/types.h>

#include <optional>
#include <string>
#include <vector>

namespace rpc::bench {

/// Reads cgroups v1 and v2. Inside a container, limits on cgroups above its own are invisible.
class CpuQuota {
 public:
  /// `process` is the process's directory in /proc.
  explicit CpuQuota(const std::string& process = "/proc/self");

  /// The tightest limit on the process's cgroup or on any ancestor.
  std::optional<double> cpus() const;

  /// The total length of the periods in which a quota ran out.
  Duration throttled() const;

 private:
  struct Limit {
    std::string folder;
    double cpus = 0;
    Duration period{};
  };

  void add_limit(const std::string& folder);

  std::vector<Limit> limits_;
};

}  // namespace rpc::bench
