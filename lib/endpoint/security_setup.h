// Turns the security settings into a policy.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "lib/packet/security_policy.h"
#include "librpc/settings.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// Loads the credentials, if there are any.
absl::StatusOr<SecurityPolicy> make_security_policy(Settings& settings,
                                                    const TransportInfo& transport);

/// The host of `host:port`, as a certificate would name it.
std::string server_name_in(std::string_view address);

}  // namespace rpc::detail
