#include "lib/congestion/algorithms.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "lib/base/text.h"
#include "lib/congestion/builtin.h"
#include "librpc/transport.h"

namespace rpc {
namespace {

/// Sets no limits, so only flow control applies.
class NoControl final : public CongestionController {
 public:
  SendLimits initial_limits() override { return {}; }
  SendLimits on_ack(const AckEvent& /*ack*/) override { return {}; }
  SendLimits on_loss(const LossEvent& /*loss*/) override { return {}; }
};

ControllerFactory prepare_none(Settings& /*settings*/, const LinkInfo& /*link*/) {
  return [](const PathInfo& /*path*/) { return std::make_unique<NoControl>(); };
}

}  // namespace

std::vector<CongestionAlgorithm> builtin_congestion_algorithms() {
  return {{.name = "none", .prepare = prepare_none, .ignores_ecn = true},
          detail::timely::algorithm(),
          detail::swift::algorithm(),
          detail::dcqcn::algorithm()};
}

namespace detail {

AlgorithmTable::AlgorithmTable(const std::vector<CongestionAlgorithm>& own) {
  for (const CongestionAlgorithm& algorithm : own) entries_.push_back({algorithm});
  for (CongestionAlgorithm& algorithm : builtin_congestion_algorithms()) {
    if (std::ranges::count(own, algorithm.name, &CongestionAlgorithm::name) == 0) {
      entries_.push_back({std::move(algorithm)});
    }
  }
}

absl::StatusOr<const PreparedAlgorithm*> AlgorithmTable::choose(std::string_view name,
                                                                Settings& settings,
                                                                const TransportInfo& transport) {
  const auto entry = std::ranges::find_if(
      entries_, [name](const PreparedAlgorithm& other) { return other.algorithm.name == name; });
  if (entry == entries_.end()) {
    const auto add_name = [](std::string* out, const PreparedAlgorithm& other) {
      *out += other.algorithm.name;
    };
    return absl::InvalidArgumentError(concat("cc: there is no congestion controller named '", name,
                                             "'; choose one of ",
                                             absl::StrJoin(entries_, ", ", add_name)));
  }
  if (entry->create) return &*entry;
  if (entry->algorithm.needs_ecn && !transport.has_ecn) {
    return absl::FailedPreconditionError(concat("cc: ", name, " needs ECN, which the ",
                                                transport.name, " transport does not have here"));
  }
  absl::StatusOr<ControllerFactory> factory = entry->algorithm.prepare(
      settings, {.gbps = transport.link_gbps, .max_datagram_bytes = transport.max_datagram_bytes});
  if (!factory.ok()) return factory.status();
  if (*factory == nullptr) {
    return absl::InvalidArgumentError(concat("cc: ", name, " prepared an empty ControllerFactory"));
  }
  entry->create = *std::move(factory);
  return &*entry;
}

}  // namespace detail
}  // namespace rpc
