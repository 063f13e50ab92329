// The samples of a whole run, and the table that they make.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/peers/driver/distance.h"
#include "benchmarks/peers/driver/rows.h"
#include "benchmarks/peers/driver/sample.h"

namespace rpc::peers {

/// One run of each contender of a row, made one after the other in one state.
using Round = std::map<std::string, Sample>;

/// The median of the ratio over the rounds that measured it. With no `theirs`, that of `ours`.
std::optional<double> median(std::span<const Round> rounds, const Ratio& ratio);

/// Formats a figure with three significant digits, or as "-" if it was not measured.
std::string format_figure(std::optional<double> value);

class Results {
 public:
  void add(const Row& row, Distance distance, const Round& round);
  std::span<const Round> rounds(const Row& row, Distance distance) const;

  /// In Markdown. Each ratio is taken within a round, and the table has the medians over rounds.
  std::string table(const std::vector<Row>& rows) const;

 private:
  /// The two figures, their ratio with its verdict, and the number of rounds.
  std::array<std::string, 4> cells(const Row& row, Distance distance) const;

  std::map<std::pair<std::string, Distance>, std::vector<Round>> rounds_;
};

}  // namespace rpc::peers
