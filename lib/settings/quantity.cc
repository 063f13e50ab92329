#include "lib/settings/quantity.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/base/text.h"

namespace rpc::detail {
namespace {

enum class Dimension : std::uint8_t { kSize, kTime, kRate };

struct Unit {
  std::string_view symbol;
  Dimension dimension;
  double factor;
};

// A bare K, M or G is left out, since some programs mean 1000 by it and others 1024.
constexpr auto kUnits =
    std::to_array<Unit>({{"bytes", Dimension::kSize, 1},    {"B", Dimension::kSize, 1},
                         {"kB", Dimension::kSize, 1e3},     {"MB", Dimension::kSize, 1e6},
                         {"GB", Dimension::kSize, 1e9},     {"TB", Dimension::kSize, 1e12},
                         {"KiB", Dimension::kSize, 0x1p10}, {"MiB", Dimension::kSize, 0x1p20},
                         {"GiB", Dimension::kSize, 0x1p30}, {"TiB", Dimension::kSize, 0x1p40},
                         {"Ki", Dimension::kSize, 0x1p10},  {"Mi", Dimension::kSize, 0x1p20},
                         {"Gi", Dimension::kSize, 0x1p30},  {"Ti", Dimension::kSize, 0x1p40},
                         {"ns", Dimension::kTime, 1},       {"us", Dimension::kTime, 1e3},
                         {"µs", Dimension::kTime, 1e3},     {"ms", Dimension::kTime, 1e6},
                         {"s", Dimension::kTime, 1e9},      {"min", Dimension::kTime, 60e9},
                         {"h", Dimension::kTime, 3600e9},   {"Mbps", Dimension::kRate, 1},
                         {"Mbit/s", Dimension::kRate, 1},   {"Gbps", Dimension::kRate, 1e3},
                         {"Gbit/s", Dimension::kRate, 1e3}});

const Unit* find_unit(std::string_view symbol) {
  const auto* found = std::ranges::find_if(kUnits, [symbol](const Unit& unit) {
    return absl::EqualsIgnoreCase(to_absl(unit.symbol), to_absl(symbol));
  });
  return found == kUnits.end() ? nullptr : found;
}

}  // namespace

bool is_unit(std::string_view word) { return find_unit(word) != nullptr; }

std::optional<double> parse_quantity(std::string_view text, std::string_view unit) {
  // In hexadecimal, the B of 0x1B would be taken for a unit.
  if (text.find_first_of("xX") != std::string_view::npos) return std::nullopt;
  const std::size_t number_end = text.find_last_of("0123456789. ") + 1;
  double number = 0;
  if (!absl::SimpleAtod(to_absl(text.substr(0, number_end)), &number)) return std::nullopt;
  if (number_end == text.size()) return number;
  const Unit* from = find_unit(text.substr(number_end));
  const Unit* to = find_unit(unit);
  if (from == nullptr || to == nullptr || from->dimension != to->dimension) return std::nullopt;
  return number * from->factor / to->factor;
}

std::string units_like(std::string_view unit) {
  const Unit* own = find_unit(unit);
  std::string list;
  for (const Unit& other : kUnits) {
    if (own == nullptr || other.dimension != own->dimension) continue;
    list += concat(list.empty() ? "" : ", ", other.symbol);
  }
  return list;
}

}  // namespace rpc::detail
