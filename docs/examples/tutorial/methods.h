#pragma once

#include <librpc/typed.h>

#include <cstdint>

struct Range {
  std::uint32_t from = 0;
  std::uint32_t to = 0;
};

inline constexpr rpc::Method<std::uint32_t, bool> kIsPrime{1, "IsPrime", rpc::kIdempotent};
inline constexpr rpc::Method<Range, std::uint32_t> kCountPrimes{2, "CountPrimes", rpc::kIdempotent};
