// Hashes that are the same in every process and release, which Abseil's are not.
#pragma once

#include <sodium.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace rpc::detail {

/// SipHash-2-4, with a key made of `seed` and zeros.
inline std::uint64_t stable_hash(std::string_view text, std::uint64_t seed = 0) {
  const std::array<std::uint64_t, 2> key = {seed, 0};
  std::uint64_t hash = 0;
  crypto_shorthash(reinterpret_cast<unsigned char*>(&hash),
                   reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                   reinterpret_cast<const unsigned char*>(key.data()));
  return hash;
}

}  // namespace rpc::detail
