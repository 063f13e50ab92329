// Reads the text files that people edit: configurations, process lists, sweeps and payload sizes.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

namespace rpc::bench {

using Words = std::vector<std::string>;

/// The contents of a file, without any byte-order mark. Throws `BadUsage`.
std::string read_text_file(const std::string& path);

/// Calls `take` with the words of each non-empty line. Whitespace separates words, except within
/// quotes, and a word that starts with # begins a comment. If `take` throws `BadUsage`, the file
/// name and line number are added to the message.
void read_lines(const std::string& path, const std::string& text,
                absl::FunctionRef<void(const Words&)> take);

/// A line of `--name value...`. The dashes are optional, and an = may follow the name.
struct FlagLine {
  explicit FlagLine(const Words& words);

  std::string name;
  Words values;
};

}  // namespace rpc::bench
