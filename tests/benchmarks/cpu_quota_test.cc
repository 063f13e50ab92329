// Reads quotas from copies of what the kernel shows.
#include "report/cpu_quota.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/catch.h"

namespace rpc::bench {
namespace {

struct CgroupFiles {
  ~CgroupFiles() {
    std::error_code ignored;
    std::filesystem::remove_all(root, ignored);
  }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }

  std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("rpc-cgroups-" + std::to_string(getpid()));
};

TEST_CASE_METHOD(CgroupFiles, "the tightest quota of version 2 may be a parent's") {
  write("cgroup", "0::/pod/box/leaf");
  write("mountinfo", "30 2 0:26 / " + (root / "v2").string() + " rw shared:4 - cgroup2 none rw");
  write("v2/pod/box/leaf/cpu.max", "max 100000");
  CHECK(!read_cpu_quota(root).cpus);
  write("v2/pod/box/cpu.max", "200000 100000");
  write("v2/pod/cpu.max", "25000 50000");
  write("v2/pod/cpu.stat", "usage_usec 9\nnr_periods 8\nnr_throttled 3\nthrottled_usec 70");
  CHECK(read_cpu_quota(root).cpus == 0.5);
  CHECK(read_cpu_quota(root).throttled == std::chrono::milliseconds(150));
}

TEST_CASE_METHOD(CgroupFiles, "a container of version 1 has only its own cgroup mounted") {
  write("cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/box\n0::/");
  write("mountinfo", "29 2 0:25 / /absent rw - cgroup2 none rw\n30 2 0:26 /docker/box " +
                         (root / "v1").string() + " ro - cgroup cgroup rw,cpu,cpuacct");
  write("v1/cpu.cfs_period_us", "100000");
  write("v1/cpu.cfs_quota_us", "-1");
  CHECK(!read_cpu_quota(root).cpus);
  write("v1/cpu.cfs_quota_us", "150000");
  write("v1/cpu.stat", "nr_periods 8\nnr_throttled 2\nthrottled_time 70");
  CHECK(read_cpu_quota(root).cpus == 1.5);
  CHECK(read_cpu_quota(root).throttled == std::chrono::milliseconds(200));
}

}  // namespace
}  // namespace rpc::bench
