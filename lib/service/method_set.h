// A set of methods.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "librpc/types.h"

namespace rpc::detail {

/// Used in place of `std::bitset`, whose lookup takes twice as many instructions with GCC.
class MethodSet {
 public:
  bool contains(MethodId method) const { return (words_[method / 64U] >> (method % 64U) & 1) != 0; }

  void set(MethodId method, bool is_member) {
    const std::uint64_t bit = std::uint64_t{1} << (method % 64U);
    std::uint64_t& word = words_[method / 64U];
    word = is_member ? word | bit : word & ~bit;
  }

 private:
  std::array<std::uint64_t, std::numeric_limits<MethodId>::max() / 64 + 1> words_{};
};

}  // namespace rpc::detail
