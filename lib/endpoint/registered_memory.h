// Creates the RegisteredMemory handles that the application holds.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "lib/endpoint/event_loop.h"
#include "librpc/body.h"

namespace rpc::detail {

/// These implement `Endpoint::register_memory` and `Session::allocate_shared`, without checking the
/// calling thread.
absl::StatusOr<RegisteredMemory> register_memory(EventLoop& loop, Bytes memory);
absl::StatusOr<RegisteredMemory> allocate_shared(EventLoop& loop, const Connection& session,
                                                 std::size_t size);

}  // namespace rpc::detail
