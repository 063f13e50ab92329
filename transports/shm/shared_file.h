// Anonymous shared memory (memfd), which is freed when its last user closes and unmaps it.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <span>

#include "lib/base/file_descriptor.h"
#include "transports/shm/layout.h"

namespace rpc::shm {

/// The memory is unmapped when the last copy of this is destroyed.
struct Mapping {
  std::span<std::byte> bytes() const { return {data.get(), size}; }

  std::shared_ptr<std::byte> data;
  std::size_t size = 0;
};

struct SharedFile {
  net::FileDescriptor file;
  Mapping mapping;
};

enum class PeerAccess : bool { kRead, kReadAndWrite };

/// `name` is what /proc shows for it.
absl::StatusOr<SharedFile> create_shared_file(const char* name, std::size_t size,
                                              PeerAccess access);

/// Refuses a file that its creator could shrink, since reading it would then raise SIGBUS.
absl::StatusOr<Mapping> map_shared_file(const net::FileDescriptor& file, PeerAccess access);

/// The rings of two endpoints.
using Segment = std::shared_ptr<SegmentMemory>;

inline absl::StatusOr<SharedFile> create_segment_file() {
  return create_shared_file("librpc-shm", sizeof(SegmentMemory), PeerAccess::kReadAndWrite);
}
absl::StatusOr<Segment> to_segment(const Mapping& mapping);

}  // namespace rpc::shm
