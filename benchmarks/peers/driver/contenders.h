// Everything that the table measures, by name: who, on what, and which test.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

struct Contender {
  /// Makes one short run, or throws.
  std::function<Sample()> run;
  /// False if the distance between the CPUs plays no part, so that one run serves both states.
  bool feels_distance = true;
};

using Contenders = std::map<std::string, Contender>;

/// Those whose programs this build lacks are left out.
Contenders standard_contenders(const Conditions& conditions);

/// A shell command that prints the `results` of an rpc-bench report. Its `"$@"` holds the
/// conditions, as the floors' flags.
Contender shell_contender(const std::string& command, const Conditions& conditions);

}  // namespace rpc::peers
