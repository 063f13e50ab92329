// Measures how long puts take to commit, and checks that none is lost.
#pragma once

#include <librpc/endpoint.h>

#include <cstdint>

#include "apps/common/measurement.h"
#include "apps/smr/client.h"

namespace apps::smr {

struct BenchOptions {
  RunOptions run = {.keys = 10'000};
  std::int64_t window_size = 1;
};

/// Keeps `window_size` puts under way, and at the end reads back the last acknowledged value of
/// every key. Throws if an operation fails or a value is wrong.
void run_bench(rpc::Endpoint& endpoint, Client& client, const BenchOptions& options);

}  // namespace apps::smr
