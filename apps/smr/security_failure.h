// The failures that waiting will not mend.
#pragma once

#include <absl/status/status.h>
#include <librpc/status.h>

namespace apps::smr {

/// Whether a session was refused for its security settings or credentials. Its calls did not run.
inline bool is_security_failure(const absl::Status& status) {
  const rpc::Cause cause = rpc::cause_of(status);
  return cause == rpc::Cause::kSecurityMismatch || cause == rpc::Cause::kUnauthenticated;
}

}  // namespace apps::smr
