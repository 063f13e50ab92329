#include "lib/diagnostics/host_checks.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/catch.h"

namespace rpc::detail {
namespace {

/// A folder that stands for the root of a machine.
class HostFiles {
 public:
  ~HostFiles() {
    std::error_code ignored;
    std::filesystem::remove_all(root, ignored);
  }

 protected:
  void write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << line << "\n";
  }

  std::string root =
      std::filesystem::temp_directory_path() / ("librpc-host-" + std::to_string(getpid()));
};

TEST_CASE_METHOD(HostFiles, "the fix for hugepages adds to those that are in use") {
  const std::string pool = "/sys/kernel/mm/hugepages/hugepages-2048kB/";
  CHECK(check_hugepages(root).facts.empty());
  write(pool + "nr_hugepages", "1000");
  write(pool + "free_hugepages", "3");
  CHECK(!check_hugepages(root).ok);
  CHECK(check_hugepages(root).fix == "echo 1512 | sudo tee " + pool + "nr_hugepages");
  write(pool + "free_hugepages", "128");
  CHECK(check_hugepages(root).ok);
}

TEST_CASE_METHOD(HostFiles, "the fix for socket buffers raises only the low limit") {
  CHECK(check_socket_buffers(root).ok);
  write("/proc/sys/net/core/rmem_max", "212992");
  write("/proc/sys/net/core/wmem_max", "67108864");
  CHECK(!check_socket_buffers(root).ok);
  CHECK(check_socket_buffers(root).fix == "sudo sysctl -w net.core.rmem_max=8388608");
}

TEST_CASE_METHOD(HostFiles, "one CPU that scales its frequency is enough for a warning") {
  CHECK(check_cpu_governor(root).ok);
  write("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance");
  CHECK(check_cpu_governor(root).ok);
  write("/sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave");
  CHECK(!check_cpu_governor(root).ok);
  CHECK_THAT(check_cpu_governor(root).message,
             test::has_text("1 of 2 CPUs use the governor 'powersave'"));
}

TEST_CASE_METHOD(HostFiles, "a user namespace is known by the ids that it maps") {
  CHECK(!is_in_user_namespace(root));
  write("/proc/self/uid_map", "         0          0 4294967295");
  CHECK(!is_in_user_namespace(root));
  for (const char* map : {"0 1000 1", "0 0 1", "0 1000 1\n1 100000 65536", ""}) {
    write("/proc/self/uid_map", map);
    CHECK(is_in_user_namespace(root));
  }
}

}  // namespace
}  // namespace rpc::detail
