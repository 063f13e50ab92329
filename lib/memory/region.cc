#include "lib/memory/region.h"

#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdint>

namespace rpc::detail {
namespace {

std::byte* map_anonymous(std::size_t size, int extra_flags) {
  void* memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | extra_flags, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<std::byte*>(memory);
}

// Aligned, so that transparent hugepages can back all of it.
std::byte* map_aligned(std::size_t size) {
  std::byte* wide = map_anonymous(size + Region::kUnitBytes, 0);
  if (wide == nullptr) return nullptr;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(wide) % Region::kUnitBytes;
  if (lead != 0) munmap(wide, lead);
  munmap(wide + lead + size, Region::kUnitBytes - lead);
  return wide + lead;
}

// The node is only a preference, so a failure is ignored.
void prefer_node(std::span<std::byte> memory, int node) {
  constexpr int kMaskBits = sizeof(std::uint64_t) * CHAR_BIT;
  if (node < 0 || node >= kMaskBits) return;
  const std::uint64_t mask = std::uint64_t{1} << node;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, &mask, kMaskBits + 1, 0);
}

// Mapping can succeed where a cgroup's limit forbids the pages, and the first touch would then
// raise SIGBUS. Populating them now gives an error instead.
std::byte* map_hugepages(std::size_t size, int node) {
  std::byte* const memory = map_anonymous(size, MAP_HUGETLB | MAP_HUGE_2MB);
  if (memory == nullptr) return nullptr;
  prefer_node({memory, size}, node);
  if (madvise(memory, size, MADV_POPULATE_WRITE) == 0) return memory;
  munmap(memory, size);
  return nullptr;
}

}  // namespace

std::unique_ptr<Region> Region::map(std::size_t size, const Placement& placement) {
  std::byte* memory = placement.hugepages && size % kUnitBytes == 0
                          ? map_hugepages(size, placement.numa_node)
                          : nullptr;
  const bool on_hugepages = memory != nullptr;
  if (!on_hugepages) {
    memory = map_aligned(size);
    if (memory == nullptr) return nullptr;
    if (placement.hugepages) madvise(memory, size, MADV_HUGEPAGE);
    prefer_node({memory, size}, placement.numa_node);
  }
  return std::unique_ptr<Region>(new Region({memory, size}, on_hugepages));
}

Region::~Region() {
  ASAN_UNPOISON_MEMORY_REGION(memory_.data(), memory_.size());
  munmap(memory_.data(), memory_.size());
}

Block* Region::carve(std::size_t size) {
  blocks_.push_back({.data = memory_.data() + carved_bytes_, .region = this, .capacity = size});
  carved_bytes_ += size;
  return &blocks_.back();
}

}  // namespace rpc::detail
