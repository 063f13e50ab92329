// A bar chart of librpc beside its peers, as one static SVG image.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/peers/driver/results.h"

namespace rpc::peers {

/// Whether the chart shows this row, which it does for the latency and the rate of small calls.
bool is_charted(const Row& row);

/// Draws each contender's median in the state that has more rounds, or in `preferred` on a tie.
/// Throws `std::runtime_error` if no charted row was measured.
std::string draw_chart(const Results& results, const std::vector<Row>& rows, Distance preferred);

}  // namespace rpc::peers
