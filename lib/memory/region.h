// A mapping that the pool carves buffers from.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "lib/memory/block.h"
#include "librpc/transport.h"

namespace rpc::detail {

class Region {
 public:
  /// The hugepage size that regions use.
  static constexpr std::size_t kUnitBytes = std::size_t{2} << 20;

  struct Placement {
    bool hugepages = true;
    /// A negative value lets the kernel choose.
    int numa_node = -1;
  };

  /// Uses reserved hugepages if `size` is a multiple of them and this process can have enough, else
  /// ordinary pages. Null if the kernel refuses.
  static std::unique_ptr<Region> map(std::size_t size, const Placement& placement);

  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  std::span<std::byte> memory() const { return memory_; }
  bool on_hugepages() const { return on_hugepages_; }

  /// Cuts the next `size` bytes, which must fit, into a new block.
  Block* carve(std::size_t size);
  std::size_t uncarved_bytes() const { return memory_.size() - carved_bytes_; }

  /// The BufferPool maintains these three.
  std::optional<MemoryKey> key;
  std::size_t blocks_in_use = 0;
  bool was_used = false;

 private:
  Region(std::span<std::byte> memory, bool on_hugepages)
      : memory_(memory), on_hugepages_(on_hugepages) {}

  std::span<std::byte> memory_;
  bool on_hugepages_;
  std::size_t carved_bytes_ = 0;
  std::deque<Block> blocks_;
};

}  // namespace rpc::detail
