// The comparisons that the table makes, and their targets.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

struct Figure {
  std::string contender;
  Metric metric = Metric::kP50Us;
};

struct Ratio {
  Figure ours;
  /// If this is unset, the target applies to `ours` itself.
  std::optional<Figure> theirs = {};
};

struct Row {
  /// transport.test.reference, such as "udp.rate.bare".
  std::string name;
  Ratio ratio;
  /// An upper bound for a time or for CPU use, and a lower bound for a rate.
  std::optional<double> target = {};
  /// The same ratio for the bare machine. It replaces the target if it is easier to meet.
  std::optional<Ratio> allowance = {};

  std::string transport() const { return name.substr(0, name.find('.')); }
  bool less_is_better() const;
  /// Its contenders, each once, in the order in which to run them.
  std::vector<std::string> contenders() const;
};

std::list<Row> standard_rows();

/// Compares librpc with `contender` in one `test`, such as latency, rate or bulk.
Row compare(const std::string& transport, const std::string& test, const std::string& reference,
            const std::string& contender, std::optional<double> target = {});

/// The same for a contender that the user supplies. It has a target if the label is a known one.
Row other_row(const std::string& transport, const std::string& test, const std::string& label,
              const std::string& contender);

}  // namespace rpc::peers
