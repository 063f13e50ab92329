// What `serve_builtins` and `Server` have in common.
#pragma once

#include "librpc/endpoint.h"

namespace rpc::detail {

Handler health_handler(const Endpoint& endpoint);

}  // namespace rpc::detail
