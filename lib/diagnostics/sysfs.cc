#include "lib/diagnostics/sysfs.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace rpc::detail {
namespace {

void add_state_and_addresses(DeviceSurvey& device) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return;
  const absl::Cleanup free_list = [list] { freeifaddrs(list); };
  std::string state = "down";
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_name != device.name) continue;
    if ((entry->ifa_flags & IFF_RUNNING) != 0) state = "up";
    std::array<char, NI_MAXHOST> host{};
    // getnameinfo fails for an address that is not IP, which skips it.
    if (entry->ifa_addr != nullptr &&
        getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), host.data(), host.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      device.addresses.emplace_back(host.data());
    }
  }
  device.facts.push_back({"state", state});
}

}  // namespace

std::optional<std::string> read_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line)) return std::nullopt;
  return line;
}

std::optional<std::int64_t> read_integer(const std::string& path) {
  std::int64_t value = 0;
  if (!absl::SimpleAtoi(read_line(path).value_or(""), &value)) return std::nullopt;
  return value;
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::optional<std::string> read_link_name(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::read_symlink(path, error);
  if (error) return std::nullopt;
  return target.filename();
}

DeviceSurvey survey_interface(const std::string& name) {
  const std::string path = "/sys/class/net/" + name;
  DeviceSurvey device{.name = name};
  add_state_and_addresses(device);
  if (const auto mbps = read_integer(path + "/speed"); mbps > 0) {
    device.facts.push_back({"speed_gbps", static_cast<double>(*mbps) / 1000});
  }
  if (const auto mtu = read_integer(path + "/mtu")) device.facts.push_back({"mtu", *mtu});
  if (const auto node = read_integer(path + "/device/numa_node"); node >= 0) {
    device.facts.push_back({"numa_node", *node});
  }
  device.facts.push_back({"interface", name});
  if (const auto driver = read_link_name(path + "/device/driver")) {
    device.facts.push_back({"driver", *driver});
  }
  return device;
}

std::vector<DeviceSurvey> survey_interfaces() {
  std::vector<DeviceSurvey> devices;
  // Unlike /sys, if_nameindex reflects the calling thread's network namespace.
  struct if_nameindex* list = if_nameindex();
  if (list == nullptr) return devices;
  const absl::Cleanup free_list = [list] { if_freenameindex(list); };
  for (const auto* entry = list; entry->if_name != nullptr; ++entry) {
    devices.push_back(survey_interface(entry->if_name));
  }
  return devices;
}

}  // namespace rpc::detail
