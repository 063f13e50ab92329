// Gives the application handles to the registrations of an endpoint.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "lib/endpoint/event_loop.h"
#include "librpc/body.h"

namespace rpc::detail {

/// As `Endpoint::register_memory` and `Session::allocate_shared`, with no check of the thread.
absl::StatusOr<RegisteredMemory> register_memory(EventLoop& loop, Bytes memory);
absl::StatusOr<RegisteredMemory> allocate_shared(EventLoop& loop, const Connection& session,
                                                 std::size_t size);

}  // namespace rpc::detail
