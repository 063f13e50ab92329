// The samples of a whole run, and the table that they make.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "distance.h"
#include "rows.h"
#include "sample.h"

namespace rpc::peers {

/// One run of each contender of a row, made one after the other in one state.
using Round = std::map<std::string, Sample>;

class Results {
 public:
  void add(const Row& row, Distance distance, const Round& round);
  std::size_t count(const Row& row, Distance distance) const;

  /// In Markdown. Each ratio is taken within a round, and the table has the medians over rounds.
  std::string table(const std::vector<Row>& rows) const;

 private:
  std::span<const Round> rounds(const Row& row, Distance distance) const;
  /// The two figures, their ratio with its verdict, and the number of rounds.
  std::array<std::string, 4> cells(const Row& row, Distance distance) const;

  std::map<std::pair<std::string, Distance>, std::vector<Round>> rounds_;
};

}  // namespace rpc::peers
