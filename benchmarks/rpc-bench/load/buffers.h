// The memory from which a thread sends.
#pragma once

#include <librpc/endpoint.h>

#include <array>
#include <cstring>
#include <optional>
#include <unordered_map>
#include <vector>

#include "benchmarks/rpc-bench/load/verify.h"

namespace rpc::bench {

class SendBuffers {
 public:
  /// Up to this size, letting the library copy is cheaper than handing it a msgbuf.
  static constexpr std::size_t kCopiedBytes = 4096;

  explicit SendBuffers(Endpoint& endpoint) : endpoint_(endpoint) {}

  Bytes small(std::size_t size) const { return {small_.data(), size}; }

  /// Returns a buffer from the endpoint's pool, filled with the pattern of `tag` if there is one.
  absl::StatusOr<MsgBuf> pooled(std::size_t size, std::optional<CallTag> tag) {
    absl::StatusOr<MsgBuf> buffer = endpoint_.allocate(size);
    if (!buffer.ok()) return buffer;
    if (tag) {
      write_pattern(buffer->bytes(), *tag);
    } else if (std::size_t& written = written_[buffer->data()]; written < size) {
      // Unwritten pages all map the kernel's zero page, which stays cached and would inflate
      // results.
      std::memset(buffer->data(), 0x5a, size);
      written = size;
    }
    return buffer;
  }

  /// Returns a view of one buffer that all messages share, so that waiting calls use no memory.
  MsgBuf shared(std::size_t size, std::size_t largest) {
    shared_.resize(largest);
    return MsgBuf::wrap(Bytes(shared_).first(size));
  }

 private:
  Endpoint& endpoint_;
  alignas(64) std::array<std::byte, kCopiedBytes> small_{};
  std::unordered_map<const std::byte*, std::size_t> written_;
  std::vector<std::byte> shared_;
};

}  // namespace rpc::bench
