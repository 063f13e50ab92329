#include "transports/shm/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "transports/common/system_error.h"

namespace rpc::shm {
namespace {

// Hugepages can be sealed too, but a hole punched in them may be impossible to fill.
bool has_ordinary_pages(const net::FileDescriptor& file, const struct stat& status) {
  struct statfs filesystem{};
  if (fstatfs(file.get(), &filesystem) == 0) return filesystem.f_type == TMPFS_MAGIC;
  return status.st_blksize <= sysconf(_SC_PAGESIZE);
}

}  // namespace

void Unmap::operator()(SegmentMemory* memory) const { munmap(memory, sizeof(SegmentMemory)); }

absl::StatusOr<net::FileDescriptor> create_segment_file() {
  net::FileDescriptor file(memfd_create("librpc-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(SegmentMemory)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return net::system_error(errno, "cannot create shared memory");
  }
  return file;
}

absl::StatusOr<Segment> map_segment(const net::FileDescriptor& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      status.st_size != sizeof(SegmentMemory) || !has_ordinary_pages(file, status)) {
    return absl::InvalidArgumentError("its memory is not sealed at the size of two rings");
  }
  void* const memory =
      mmap(nullptr, sizeof(SegmentMemory), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return net::system_error(errno, "cannot map shared memory");
  return Segment(static_cast<SegmentMemory*>(memory));
}

}  // namespace rpc::shm
