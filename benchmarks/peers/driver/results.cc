#include "benchmarks/peers/driver/results.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

namespace rpc::peers {
namespace {

using Line = std::vector<std::string>;

const char* unit(Metric metric) {
  if (metric == Metric::kMillionsPerSecond) return "M/s";
  if (metric == Metric::kGbps) return "Gbit/s";
  return metric == Metric::kCpuPercent ? "% CPU" : "us";
}

std::string describe_target(const Row& row) {
  if (!row.target) return "";
  return absl::StrCat(row.less_is_better() ? "<= " : ">= ", *row.target, row.allowance ? " *" : "");
}

std::string to_markdown(std::vector<Line> lines) {
  Line rule(lines[0].size());
  for (const Line& line : lines) {
    for (std::size_t column = 0; column < rule.size(); ++column) {
      rule[column].resize(std::max(rule[column].size(), line[column].size()), '-');
    }
  }
  lines.insert(lines.begin() + 1, rule);
  std::string text;
  for (const Line& line : lines) {
    for (std::size_t column = 0; column < rule.size(); ++column) {
      absl::StrAppendFormat(&text, "| %-*s ", static_cast<int>(rule[column].size()), line[column]);
    }
    text += "|\n";
  }
  return text;
}

std::optional<double> value_in(const Round& round, const Figure& figure) {
  const Sample& sample = round.at(figure.contender);
  if (!sample.contains(figure.metric)) return std::nullopt;
  return sample.at(figure.metric);
}

}  // namespace

std::string format_figure(std::optional<double> value) {
  if (!value) return "-";
  return *value >= 99.95 ? absl::StrFormat("%.0f", *value) : absl::StrFormat("%#.3g", *value);
}

std::optional<double> median(std::span<const Round> rounds, const Ratio& ratio) {
  std::vector<double> values;
  for (const Round& round : rounds) {
    const std::optional<double> ours = value_in(round, ratio.ours);
    const std::optional<double> theirs = ratio.theirs ? value_in(round, *ratio.theirs) : 1;
    if (ours && theirs && *theirs > 0) values.push_back(*ours / *theirs);
  }
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void Results::add(const Row& row, Distance distance, const Round& round) {
  rounds_[{row.name, distance}].push_back(round);
}

std::span<const Round> Results::rounds(const Row& row, Distance distance) const {
  const auto found = rounds_.find({row.name, distance});
  if (found == rounds_.end()) return {};
  return found->second;
}

std::array<std::string, 4> Results::cells(const Row& row, Distance distance) const {
  const std::span<const Round> all = rounds(row, distance);
  const std::optional<double> ratio = median(all, row.ratio);
  std::string verdict = format_figure(ratio);
  if (ratio && row.target) {
    const auto meets = [&](double goal) {
      return row.less_is_better() ? *ratio <= goal : *ratio >= goal;
    };
    const auto allowed = row.allowance ? median(all, *row.allowance) : std::nullopt;
    verdict += meets(*row.target) || (allowed && meets(*allowed)) ? " met" : " MISSED";
    if (allowed && !meets(*row.target)) verdict += " (* " + format_figure(allowed) + ")";
  }
  const std::optional<Figure>& theirs = row.ratio.theirs;
  return {format_figure(median(all, {row.ratio.ours})),
          theirs ? format_figure(median(all, {*theirs})) : "", verdict, std::to_string(all.size())};
}

std::string Results::table(const std::vector<Row>& rows) const {
  std::vector<Line> lines = {{"Row", "Unit", "Target", "Near: librpc", "other", "ratio", "runs",
                              "Far: librpc", "other", "ratio", "runs"}};
  for (const Row& row : rows) {
    Line& line =
        lines.emplace_back(Line{row.name, unit(row.ratio.ours.metric), describe_target(row)});
    for (const Distance distance : {Distance::kNear, Distance::kFar}) {
      std::ranges::move(cells(row, distance), std::back_inserter(line));
    }
  }
  return to_markdown(std::move(lines));
}

}  // namespace rpc::peers
