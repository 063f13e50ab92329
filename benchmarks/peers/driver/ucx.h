// UCX's figures, from its own ucx_perftest.
#pragma once

#include <string>

#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

struct UcxTest {
  /// As UCX_TLS takes it.
  std::string transports;
  /// "tag_lat" or "tag_bw".
  std::string test;
  int message_bytes = 0;
  /// About as many as take a millisecond, since ucx_perftest cannot be given a time.
  double iterations_per_ms = 0;
};

Sample run_ucx(const UcxTest& test, const Conditions& conditions);

}  // namespace rpc::peers
