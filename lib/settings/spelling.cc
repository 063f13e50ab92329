#include "lib/settings/spelling.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string>
#include <vector>

#include "lib/base/text.h"
#include "lib/settings/quantity.h"

namespace rpc::detail {
namespace {

// Counts the insertions, deletions, substitutions and swaps of adjacent letters.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t row = 0; row <= from.size(); ++row) {
    for (std::size_t column = 0; column <= to.size(); ++column) {
      std::size_t& best = cost[row][column];
      best = std::max(row, column);
      if (row == 0 || column == 0) continue;
      best = std::min({cost[row - 1][column] + 1, cost[row][column - 1] + 1,
                       cost[row - 1][column - 1] + (from[row - 1] == to[column - 1] ? 0 : 1)});
      if (row > 1 && column > 1 && from[row - 1] == to[column - 2] &&
          from[row - 2] == to[column - 1]) {
        best = std::min(best, cost[row - 2][column - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

// Whether `name` is `setting` with a missing or wrong unit, as in peer_timeout or max_message_size.
bool differs_in_unit(std::string_view name, std::string_view setting) {
  const std::size_t last = setting.rfind('_');
  if (last == std::string_view::npos || !is_unit(setting.substr(last + 1))) return false;
  const std::string_view stem = setting.substr(0, last);
  return name == stem || name.substr(0, name.rfind('_')) == stem;
}

}  // namespace

const SettingSpec* closest_setting(std::string_view name, std::span<const SettingSpec> specs) {
  // A digit is not a typo. It marks a variant, such as the settings of a controller named swift2.
  if (std::ranges::any_of(name, absl::ascii_isdigit)) return nullptr;
  constexpr std::size_t kLongName = 8;
  const std::string typed = absl::AsciiStrToLower(to_absl(name));
  const SettingSpec* closest = nullptr;
  std::size_t least = std::string::npos;
  for (const SettingSpec& spec : specs) {
    const std::size_t distance = edit_distance(typed, spec.name);
    const std::size_t allowed = spec.name.size() >= kLongName ? 2 : 1;
    if (distance < least && (distance <= allowed || differs_in_unit(typed, spec.name))) {
      closest = &spec;
      least = distance;
    }
  }
  return closest;
}

}  // namespace rpc::detail
