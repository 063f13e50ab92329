#include "transports/dpdk/prefault.h"

#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace rpc::dpdk {

// The PMD does not expose the addresses of its mappings, so they are read from /proc.
void prefault_mappings_of(int file) {
  // A peer in zero-copy mode shares all of its packet memory.
  constexpr std::uintptr_t kMostBytes = 64 << 20;
  struct stat status{};
  if (fstat(file, &status) != 0) return;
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
    if (inode == status.st_ino && makedev(device_major, device_minor) == status.st_dev &&
        end - begin <= kMostBytes) {
      madvise(reinterpret_cast<void*>(begin), end - begin, MADV_POPULATE_WRITE);
    }
  }
}

}  // namespace rpc::dpdk
