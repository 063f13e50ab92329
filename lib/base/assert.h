// Asserts the library's internal invariants. No input from a peer may be able to violate one.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>

namespace rpc::detail {

#ifdef RPC_ASSERTIONS
inline constexpr bool kHasAssertions = true;
#else
inline constexpr bool kHasAssertions = false;
#endif

[[noreturn]] inline void fail_assertion(
    const char* condition, std::source_location where = std::source_location::current()) {
  std::fprintf(stderr, "%s:%u: assertion failed: %s\n", where.file_name(), where.line(), condition);
  std::abort();
}

}  // namespace rpc::detail

/// The condition is compiled in every build, and evaluated only with `RPC_ASSERTIONS`.
#define RPC_ASSERT(condition)                                                                \
  (::rpc::detail::kHasAssertions && !(condition) ? ::rpc::detail::fail_assertion(#condition) \
                                                 : void())
