// The built-in handlers that `serve_builtins` and `Server` share.
#pragma once

#include "librpc/endpoint.h"

namespace rpc::detail {

Handler health_handler(const Endpoint& endpoint);

}  // namespace rpc::detail
