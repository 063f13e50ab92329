// Reads numbers with units, such as 256MiB or 1.5 s.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rpc::detail {

/// Whether `word` is a unit, such as "bytes" or "ms", in which a setting's name may end.
bool is_unit(std::string_view word);

/// Converts `text` to `unit`. A bare number is taken to be in `unit`. Returns nullopt unless `text`
/// is a number with an optional unit of the same dimension.
std::optional<double> parse_quantity(std::string_view text, std::string_view unit);

/// The units that convert to `unit`, as a list for a message. Empty if there are none.
std::string units_like(std::string_view unit);

}  // namespace rpc::detail
