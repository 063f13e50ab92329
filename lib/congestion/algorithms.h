// The congestion algorithms that one endpoint's sessions can choose from.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "librpc/congestion.h"

namespace rpc {
struct TransportInfo;
}

namespace rpc::detail {

inline constexpr std::string_view kDefaultCongestionAlgorithm = "swift";

struct PreparedAlgorithm {
  CongestionAlgorithm algorithm;
  /// Empty until the algorithm is first chosen.
  ControllerFactory create = {};
};

class AlgorithmTable {
 public:
  AlgorithmTable() = default;
  /// An algorithm in `own` replaces a built-in one of the same name.
  explicit AlgorithmTable(const std::vector<CongestionAlgorithm>& own);

  /// Fails for an unknown name, for an algorithm that the transport cannot support, and for
  /// contradictory parameters. The pointer is valid for the table's lifetime, even if the table is
  /// moved.
  absl::StatusOr<const PreparedAlgorithm*> choose(std::string_view name, Settings& settings,
                                                  const TransportInfo& transport);

 private:
  std::vector<PreparedAlgorithm> entries_;
};

}  // namespace rpc::detail
