#include "report/cpu_quota.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>

namespace rpc::bench {
namespace {

bool lists_cpu(const std::string& names) { return absl::StrContains("," + names + ",", ",cpu,"); }

struct Cgroup {
  std::string path;
  bool is_version_1 = false;
};

// A line is "id:controllers:path". The v2 line lists none, and has all that no v1 line claims.
Cgroup cpu_cgroup(const std::string& process) {
  Cgroup found;
  std::ifstream file(process + "/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (lists_cpu(fields[1])) return {fields[2], true};
    if (fields[1].empty()) found.path = fields[2];
  }
  return found;
}

// An unlimited quota reads as -1 in v1 and as "max" in v2, which leaves `quota_us` at 0.
void add_limit(const std::string& folder, CpuQuota& quota) {
  std::int64_t quota_us = 0;
  std::int64_t period_us = 0;
  std::ifstream(folder + "/cpu.max") >> quota_us >> period_us;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota_us;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period_us;
  if (quota_us <= 0 || period_us <= 0) return;
  const double cpus = static_cast<double>(quota_us) / static_cast<double>(period_us);
  quota.cpus = std::min(cpus, quota.cpus.value_or(cpus));
  std::ifstream file(folder + "/cpu.stat");
  std::int64_t count = 0;
  for (std::string name; file >> name >> count;) {
    if (name == "nr_throttled") quota.throttled += count * std::chrono::microseconds(period_us);
  }
}

}  // namespace

CpuQuota read_cpu_quota(const std::string& process) {
  CpuQuota quota;
  const Cgroup cgroup = cpu_cgroup(process);
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "id parent device root mount-point options ... - type source options"
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (cgroup.is_version_1 ? type != "cgroup" || !lists_cpu(fields.back()) : type != "cgroup2") {
      continue;
    }
    // A container may have only its own part of the tree mounted.
    const auto below = std::filesystem::path(cgroup.path).lexically_relative(fields[3]);
    if (below.empty() || *below.begin() == "..") continue;
    std::filesystem::path folder = fields[4];
    add_limit(folder, quota);
    for (const std::filesystem::path& name : below) {
      if (name != ".") add_limit(folder /= name, quota);
    }
    break;
  }
  return quota;
}

}  // namespace rpc::bench
