// Splits the arguments of one command into flags and operands.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/config/flag.h"

namespace rpc::bench {

using Arguments = std::span<const std::string>;

/// Thrown in place of running a command. `main` prints the text and succeeds.
struct HelpText : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct CommandSyntax {
  std::string_view name;
  std::string_view summary;
  std::span<const Flag> flags;
  /// What --help calls the operands, and how many there must be.
  std::string operands = {};
  int min_operands = 0;
  int max_operands = 0;
};

struct CommandLine {
  /// The values are not parsed yet. A switch that was given no value has "on".
  SettingTexts flags;
  std::vector<std::string> operands;
};

/// Throws `BadUsage`, or `HelpText` for --help.
CommandLine parse_command_line(const CommandSyntax& syntax, Arguments arguments);

}  // namespace rpc::bench
