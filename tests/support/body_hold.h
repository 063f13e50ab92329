// Lends a buffer to a transport, as the library does.
#pragma once

#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"

namespace rpc::test {

inline BodyHold hold_of(const MsgBuf& buffer) {
  const detail::BufferPool* const pool = detail::Access::block_of(buffer)->pool;
  return detail::Access::hold(buffer,
                              pool != nullptr ? pool->key_of(buffer.bytes()) : std::nullopt);
}

}  // namespace rpc::test
