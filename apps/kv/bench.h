// Measures what range scans do to the latency of gets.
#pragma once

#include <librpc/channel.h>

#include <cstdint>
#include <string>

#include "apps/common/measurement.h"

namespace apps::kv {

struct BenchOptions {
  RunOptions run;
  std::int64_t scan_keys = 20'000;
  std::string scan_containing;
  std::int64_t put_interval_us = 100;
};

/// Fills the server, and then keeps one get under way beside a stream of puts. Short phases with
/// one scan always under way alternate with phases that have none. Throws if a call fails or a
/// reply is wrong.
void run_bench(rpc::Endpoint& endpoint, const rpc::Channel& server, const BenchOptions& options);

}  // namespace apps::kv
