// Turns errno into messages.
#pragma once

#include <absl/status/status.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "lib/base/text.h"

namespace rpc::net {

/// Whether `error` is one with which a sandbox denies a system call.
inline bool is_denial(int error) {
  return error == ENOSYS || error == EPERM || error == EACCES || error == EOPNOTSUPP;
}

/// Formats "`action`: Reason", then "; `fix`" if given. Save errno before building the texts.
inline absl::Status system_error(int error, std::string_view action, std::string_view fix = {}) {
  return {absl::ErrnoToStatusCode(error),
          detail::concat(action, ": ", std::generic_category().message(error),
                         fix.empty() ? "" : "; ", fix)};
}

}  // namespace rpc::net
