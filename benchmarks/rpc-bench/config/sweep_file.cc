// Reads a sweep file, and expands it into every combination of its values.
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "benchmarks/rpc-bench/config/config_file.h"
#include "benchmarks/rpc-bench/config/text_file.h"

namespace rpc::bench {
namespace {

// A `workload` line and the flag lines after it.
struct Block {
  std::vector<const Workload*> workloads = {};
  std::vector<FlagLine> axes = {};

  bool sets(const std::string& name) const {
    return std::ranges::count(axes, name, &FlagLine::name) > 0;
  }

  const Workload* workload_with(std::string_view flag) const {
    const auto found = std::ranges::find_if(workloads, [&](auto* each) { return each->has(flag); });
    return found == workloads.end() ? nullptr : *found;
  }
};

// Commas may separate values. Inside a word they do so only if `inside_words`, since they could
// otherwise be part of a value, as in 1,500 or a list of CPUs.
Words split_at_commas(const Words& words, bool inside_words) {
  Words values;
  for (const std::string& word : words) {
    const Words parts =
        absl::StrSplit(absl::StripSuffix(word, ","), inside_words ? ',' : '\n', absl::SkipEmpty());
    values.insert(values.end(), parts.begin(), parts.end());
  }
  return values;
}

void add_axis(Block& block, FlagLine line) {
  const Workload* workload = block.workload_with(line.name);
  Config trial = (workload != nullptr ? workload : block.workloads.front())->defaults();
  const Flag& flag = trial.declaration(line.name);
  if (flag.scope >= Scope::kCluster)
    throw BadUsage("--{} cannot be set in a sweep file", line.name);
  const bool is_switch = flag.spec.type == SettingType::kBool;
  if (line.values.empty() && is_switch) line.values = {"on"};
  line.values = split_at_commas(line.values, is_switch || !flag.spec.choices.empty());
  if (line.values.empty()) throw BadUsage("{} needs a value", line.name);
  for (const std::string& value : line.values) trial.set(line.name, value, Source::kFile);
  if (block.sets(line.name))
    throw BadUsage("--{} has two lines; put all its values on one", line.name);
  block.axes.push_back(std::move(line));
}

// Appends a cell for each combination of the `axes` that the workload has.
void expand(const std::string& path, const Workload& workload, const std::vector<FlagLine>& axes,
            Sweep& sweep) {
  const auto check_size = [&](std::size_t more) {
    if ((sweep.cells.size() + more) * sweep.repetitions <= kMaxSweepRuns) return;
    throw BadUsage("{}: the sweep has more than {} runs", path, kMaxSweepRuns);
  };
  check_size(1);
  std::vector<SweepCell> cells{{.workload = &workload, .label = std::string(workload.name)}};
  for (const FlagLine& axis : axes) {
    if (!workload.has(axis.name)) continue;
    check_size(cells.size() * axis.values.size());
    for (const SweepCell& cell : std::exchange(cells, {})) {
      for (const std::string& value : axis.values) {
        SweepCell& next = cells.emplace_back(cell);
        next.settings[axis.name] = value;
        if (axis.values.size() > 1) next.label += fmt::format(" {}={}", axis.name, value);
      }
    }
  }
  sweep.cells.insert(sweep.cells.end(), cells.begin(), cells.end());
}

}  // namespace

Sweep read_sweep_file(const std::string& path, SettingTexts overrides) {
  Sweep sweep;
  const auto set_repetitions = [&](const std::string& text) {
    sweep.repetitions = std::get<std::int64_t>(parse_value(kRepetitions, text));
  };
  // The lines before the first `workload` line apply to every block.
  Block common;
  for (const Workload& workload : workloads()) common.workloads.push_back(&workload);
  std::vector<Block> blocks;
  read_lines(path, read_text_file(path), [&](const Words& words) {
    const FlagLine line(words);
    if (line.name == kRepetitions.name)
      return set_repetitions(fmt::format("{}", fmt::join(line.values, " ")));
    if (line.name != "workload") return add_axis(blocks.empty() ? common : blocks.back(), line);
    blocks.emplace_back();
    for (const std::string& name : split_at_commas(line.values, true)) {
      blocks.back().workloads.push_back(&workload_named(name));
    }
    if (blocks.back().workloads.empty()) throw BadUsage("workload needs a value");
  });
  if (blocks.empty()) throw BadUsage("{}: no line names a workload", path);
  if (const auto given = overrides.extract("repetitions")) set_repetitions(given.mapped());

  const auto check_is_used = [&](const std::string& name) {
    if (std::ranges::any_of(blocks, [&](auto& block) { return block.workload_with(name); })) return;
    throw BadUsage("{}: none of its workloads has the flag --{}", path, name);
  };
  for (const FlagLine& axis : common.axes) check_is_used(axis.name);
  for (const auto& [name, text] : overrides) check_is_used(name);

  for (const Block& block : blocks) {
    std::vector<FlagLine> axes = common.axes;
    std::erase_if(axes, [&](const FlagLine& axis) { return block.sets(axis.name); });
    axes.insert(axes.end(), block.axes.begin(), block.axes.end());
    std::erase_if(axes, [&](const FlagLine& axis) { return overrides.contains(axis.name); });
    for (const Workload* workload : block.workloads) expand(path, *workload, axes, sweep);
  }
  return sweep;
}

}  // namespace rpc::bench
