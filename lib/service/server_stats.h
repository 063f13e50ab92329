// Sums the statistics of a server's threads. Each thread has to take its own snapshot.
#pragma once

#include <deque>

#include "lib/service/server_shard.h"
#include "librpc/detail/server_platform.h"

namespace rpc::detail {

/// Asks each thread for a snapshot, waits for them, and returns the sum. Any thread, including the
/// server's own.
EndpointStats gather_stats(std::deque<Shard>& shards, ServerPlatform& platform);

/// Returns the handler of `kMetricsMethod` for one of the shards' endpoints. The handler never
/// blocks.
Handler metrics_handler(std::deque<Shard>& shards, Endpoint& endpoint);

}  // namespace rpc::detail
