// Adds up the figures of a server's threads, each of which alone may read its own.
#pragma once

#include <deque>

#include "lib/service/server_shard.h"
#include "librpc/detail/server_platform.h"

namespace rpc::detail {

/// Waits for the threads. Any thread, also one of theirs.
EndpointStats gather_stats(std::deque<Shard>& shards, ServerPlatform& platform);

/// The handler of `kMetricsMethod` on one of the shards' endpoints. It makes no thread wait.
Handler metrics_handler(std::deque<Shard>& shards, Endpoint& endpoint);

}  // namespace rpc::detail
