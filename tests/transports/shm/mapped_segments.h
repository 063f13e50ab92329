// Finds the rings of this process, for the tests that damage them.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "transports/shm/layout.h"

namespace rpc::shm {

/// There are two mappings for each pair of peers.
inline std::vector<SegmentMemory*> mapped_segments() {
  std::vector<SegmentMemory*> segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:librpc-shm") == std::string::npos) continue;
    segments.push_back(reinterpret_cast<SegmentMemory*>(std::stoull(line, nullptr, 16)));
  }
  return segments;
}

}  // namespace rpc::shm
