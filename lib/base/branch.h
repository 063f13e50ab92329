// Hints for the conditions of a hot path.
#pragma once

namespace rpc::detail {

/// `[[likely]]` covers one branch. GCC gives even odds to each term of `a && b && c`, and so lays
/// out and optimizes the end of a long chain as if it never ran.
[[gnu::always_inline]] constexpr bool usually(bool condition) {
  return __builtin_expect_with_probability(static_cast<long>(condition), 1, 0.999) != 0;
}

[[gnu::always_inline]] constexpr bool rarely(bool condition) { return !usually(!condition); }

}  // namespace rpc::detail
