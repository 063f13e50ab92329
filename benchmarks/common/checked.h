// Turns a failed system call into an exception.
#pragma once

#include <cerrno>
#include <system_error>

namespace rpc::bench {

/// Returns the result of a system call, or throws its errno if the result is negative.
template <typename Result>
Result checked(Result result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

}  // namespace rpc::bench
