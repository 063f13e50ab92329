// The release of these headers, and of the library that a program runs with.
#pragma once

#include <string_view>

#include "librpc/types.h"

// The build takes the project's version from these three lines.
#define LIBRPC_VERSION_MAJOR 0
#define LIBRPC_VERSION_MINOR 2
#define LIBRPC_VERSION_PATCH 0

namespace rpc {

/// Returns the library's version, such as "0.2.0". A shared library may be a different patch
/// release from the headers. The string is static. Any thread.
LIBRPC_API std::string_view version();

}  // namespace rpc
