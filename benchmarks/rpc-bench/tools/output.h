// The files that rpc-bench writes.
#pragma once

#include <string>
#include <string_view>

namespace rpc::bench {

struct Output {
  std::string_view flag;
  /// Empty if the flag was not given.
  std::string path;
};

/// Throws `BadUsage` if either file cannot be written, or if both are the same. Call it before a
/// run, so that no run is wasted.
void check_outputs(const Output& first, const Output& second);

/// Whether writing to one would replace the other, however they are spelt.
bool is_same_file(const std::string& first, const std::string& second);

/// "-" is standard output. Throws `std::system_error`.
void write_output(const std::string& path, std::string_view text);

}  // namespace rpc::bench
