// UCX's figures, from its own ucx_perftest.
#pragma once

#include <string>

#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

struct UcxTest {
  /// The value for UCX_TLS.
  std::string transports;
  /// "tag_lat" or "tag_bw".
  std::string test;
  int message_bytes = 0;
  /// An estimate, which is needed because ucx_perftest takes a count and not a duration.
  double iterations_per_ms = 0;
};

Sample run_ucx(const UcxTest& test, const Conditions& conditions);

}  // namespace rpc::peers
