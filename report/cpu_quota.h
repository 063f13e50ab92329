// The limit that cgroups put on this process's CPU time, as a container's `--cpus` does.
#pragma once

#include <librpc/types.h>

#include <optional>
#include <string>
#include <vector>

namespace rpc::bench {

/// It knows both versions of cgroups. A limit above the container's own cgroup cannot be seen.
class CpuQuota {
 public:
  /// `process` is its folder in /proc.
  explicit CpuQuota(const std::string& process = "/proc/self");

  /// The tightest of the limits on its cgroup and those above it.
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
