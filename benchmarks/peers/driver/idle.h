// What a server costs while nobody calls it.
#pragma once

#include <string>

#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

/// The CPU use of a server with default settings and one open session, over a second of quiet.
Sample run_idle_server(const std::string& transport);

}  // namespace rpc::peers
