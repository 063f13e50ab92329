// Reads numbers with units, such as 256MiB or 1.5 s.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rpc::detail {

/// Whether a setting's name may end in `word`, as it does in "bytes" or "ms".
bool is_unit(std::string_view word);

/// Converts `text` to `unit`, which a plain number has already. Nothing unless it is a number,
/// followed by at most a unit of the same kind.
std::optional<double> parse_quantity(std::string_view text, std::string_view unit);

/// The units that convert to `unit`, as a list for a message. Empty if there are none.
std::string units_like(std::string_view unit);

}  // namespace rpc::detail
