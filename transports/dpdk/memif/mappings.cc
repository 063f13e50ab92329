#include "transports/dpdk/memif/mappings.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace rpc::dpdk {

std::vector<std::span<std::byte>> mappings_of(int file) {
  std::vector<std::span<std::byte>> mappings;
  struct stat status{};
  if (fstat(file, &status) != 0) return mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    unsigned device_major = 0;
    unsigned device_minor = 0;
    ino_t inode = 0;
    char separator = 0;
    std::string unused;
    std::istringstream(line) >> std::hex >> begin >> separator >> end >> unused >> unused >>
        device_major >> separator >> device_minor >> std::dec >> inode;
    if (inode == status.st_ino && makedev(device_major, device_minor) == status.st_dev) {
      mappings.emplace_back(reinterpret_cast<std::byte*>(begin), end - begin);
    }
  }
  return mappings;
}

}  // namespace rpc::dpdk
