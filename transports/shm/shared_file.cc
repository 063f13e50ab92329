#include "transports/shm/shared_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "lib/net/system_error.h"

namespace rpc::shm {
namespace {

// Hugepages can be sealed too, but after a hole is punched in them a read may find no free page.
bool has_ordinary_pages(const net::FileDescriptor& file, const struct stat& status) {
  struct statfs filesystem{};
  if (fstatfs(file.get(), &filesystem) == 0) return filesystem.f_type == TMPFS_MAGIC;
  return status.st_blksize <= sysconf(_SC_PAGESIZE);
}

absl::StatusOr<Mapping> map(const net::FileDescriptor& file, std::size_t size, int protection) {
  void* const memory = mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return net::system_error(errno, "cannot map shared memory");
  return Mapping{{static_cast<std::byte*>(memory), [size](std::byte* data) { munmap(data, size); }},
                 size};
}

}  // namespace

absl::StatusOr<SharedFile> create_shared_file(const char* name, std::size_t size,
                                              PeerAccess access) {
  net::FileDescriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    return net::system_error(errno, "cannot create shared memory");
  }
  absl::StatusOr<Mapping> mapping = map(file, size, PROT_READ | PROT_WRITE);
  if (!mapping.ok()) return mapping.status();
  // F_SEAL_FUTURE_WRITE leaves the mapping above writable, and makes later ones read-only.
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL |
                    (access == PeerAccess::kRead ? F_SEAL_FUTURE_WRITE : 0);
  if (fcntl(file.get(), F_ADD_SEALS, seals) != 0) {
    return net::system_error(errno, "cannot seal shared memory");
  }
  return SharedFile{std::move(file), *std::move(mapping)};
}

absl::StatusOr<Mapping> map_shared_file(const net::FileDescriptor& file, PeerAccess access) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      !has_ordinary_pages(file, status)) {
    return absl::InvalidArgumentError("its memory is not sealed at its size");
  }
  return map(file, status.st_size,
             access == PeerAccess::kRead ? PROT_READ : PROT_READ | PROT_WRITE);
}

absl::StatusOr<Segment> to_segment(const Mapping& mapping) {
  if (mapping.size != sizeof(SegmentMemory)) {
    return absl::InvalidArgumentError("its memory is not the size of two rings");
  }
  return Segment(mapping.data, reinterpret_cast<SegmentMemory*>(mapping.data.get()));
}

}  // namespace rpc::shm
