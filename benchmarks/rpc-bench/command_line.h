// Splits the arguments of one command into flags and operands.
#pragma once

#include <librpc/settings.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/config/flags.h"

namespace rpc::bench {

struct CommandSyntax {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  /// How help names the operands, and how many there must be.
  std::string operands = {};
  int min_operands = 0;
  int max_operands = 0;
};

struct CommandLine {
  /// As typed. A switch with no value is "on".
  SettingTexts flags;
  std::vector<std::string> operands;
};

/// Returns nothing if it printed help. Throws `BadUsage`.
std::optional<CommandLine> parse_command_line(const CommandSyntax& syntax,
                                              std::span<const std::string> arguments);

}  // namespace rpc::bench
