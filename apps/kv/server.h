// The key-value server.
#pragma once

#include <librpc/server.h>

namespace apps::kv {

/// Serves an empty store. The server must have one thread, since the store allows one writer.
void serve_store(rpc::Server& server);

}  // namespace apps::kv
