#include "benchmarks/rpc-bench/tools/sweep_file.h"

#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "benchmarks/rpc-bench/config/typed_file.h"
#include "benchmarks/rpc-bench/config/usage.h"

namespace rpc::bench {
namespace {

// A `workload` line and those after it. Lines before the first belong to every block.
struct SweepBlock {
  std::vector<const Workload*> workloads = {};
  std::vector<FlagLine> axes = {};
};

bool has_flag(const Workload& workload, std::string_view name) {
  return std::ranges::any_of(flags_with(workload.flags),
                             [name](const Flag& flag) { return flag.spec.name == name; });
}

// Commas may separate values too, except where they could be part of one, as in 1,500 or a list.
std::vector<std::string> split_at_commas(const std::vector<std::string>& words, bool inside_words) {
  std::vector<std::string> values;
  for (std::string word : words) {
    if (word.ends_with(',')) word.pop_back();
    for (const absl::string_view part :
         absl::StrSplit(word, inside_words ? ',' : '\n', absl::SkipEmpty())) {
      values.emplace_back(part);
    }
  }
  return values;
}

class SweepReader {
 public:
  void take(FlagLine line) {
    if (line.name == "workload") {
      blocks_.push_back({.axes = common_});
      own_names_.clear();
      for (const std::string& name : split_at_commas(line.values, true)) {
        blocks_.back().workloads.push_back(&workload_named(name));
      }
      if (blocks_.back().workloads.empty()) throw BadUsage("workload needs a value");
    } else if (line.name == kRepetitions.name) {
      sweep_.repetitions = parse_repetitions(fmt::format("{}", fmt::join(line.values, " ")));
    } else {
      add_axis(std::move(line));
    }
  }

  Sweep finish(const std::string& path, const SettingTexts& overrides) {
    if (blocks_.empty()) throw BadUsage("{}: no line names a workload", path);
    for (const FlagLine& axis : common_) check_is_used(path, axis.name);
    for (const auto& [name, text] : overrides) {
      if (name != kRepetitions.name) check_is_used(path, name);
    }
    if (const auto given = overrides.find(kRepetitions.name); given != overrides.end()) {
      sweep_.repetitions = parse_repetitions(given->second);
    }
    for (const SweepBlock& block : blocks_) {
      for (const Workload* workload : block.workloads)
        expand(path, *workload, block.axes, overrides);
    }
    return std::move(sweep_);
  }

 private:
  static int parse_repetitions(const std::string& text) {
    const absl::StatusOr<Value> value = parse_setting(kRepetitions, text);
    if (!value.ok()) throw BadUsage("{}", std::string(value.status().message()));
    return static_cast<int>(std::get<std::int64_t>(*value));
  }

  void check_is_used(const std::string& path, const std::string& name) const {
    for (const SweepBlock& block : blocks_) {
      for (const Workload* workload : block.workloads) {
        if (has_flag(*workload, name)) return;
      }
    }
    throw BadUsage("{}: none of its workloads has the flag --{}", path, name);
  }

  void add_axis(FlagLine line) {
    std::vector<const Workload*> users =
        blocks_.empty() ? std::vector<const Workload*>() : blocks_.back().workloads;
    for (const Workload& workload : workloads()) {
      if (blocks_.empty()) users.push_back(&workload);
    }
    const auto user =
        std::ranges::find_if(users, [&](auto* each) { return has_flag(*each, line.name); });
    Config trial(user == users.end() ? *users.front() : **user);
    const Flag& flag = trial.declaration(line.name);
    for (const char* name : {"config", "json", "csv", "process_id", "hosts", "process_file"}) {
      if (line.name == name) throw BadUsage("--{} cannot be set in a sweep file", name);
    }
    if (line.values.empty() && flag.spec.type == SettingType::kBool) line.values = {"on"};
    line.values = split_at_commas(
        line.values, !flag.spec.choices.empty() || flag.spec.type == SettingType::kBool);
    if (line.values.empty()) throw BadUsage("{} needs a value", line.name);
    for (const std::string& value : line.values) trial.set(line.name, value, Source::kFile);

    if (std::ranges::count(own_names_, line.name) > 0) {
      throw BadUsage("--{} has two lines; put all its values on one", line.name);
    }
    own_names_.push_back(line.name);
    std::vector<FlagLine>& axes = blocks_.empty() ? common_ : blocks_.back().axes;
    std::erase_if(axes, [&](const FlagLine& axis) { return axis.name == line.name; });
    axes.push_back(std::move(line));
  }

  void expand(const std::string& path, const Workload& workload, const std::vector<FlagLine>& axes,
              const SettingTexts& overrides) {
    std::vector<SweepCell> cells{{.workload = &workload, .label = std::string(workload.name)}};
    const auto check_size = [&](std::size_t more) {
      if ((sweep_.cells.size() + more) * sweep_.repetitions <= kMaxSweepRuns) return;
      throw BadUsage("{}: the sweep has more than {} runs", path, kMaxSweepRuns);
    };
    check_size(1);
    for (const FlagLine& axis : axes) {
      if (overrides.contains(axis.name) || !has_flag(workload, axis.name)) continue;
      check_size(cells.size() * axis.values.size());
      std::vector<SweepCell> crossed;
      for (const SweepCell& cell : cells) {
        for (const std::string& value : axis.values) {
          SweepCell& next = crossed.emplace_back(cell);
          next.settings[axis.name] = value;
          if (axis.values.size() > 1) next.label += fmt::format(" {}={}", axis.name, value);
        }
      }
      cells = std::move(crossed);
    }
    sweep_.cells.insert(sweep_.cells.end(), cells.begin(), cells.end());
  }

  Sweep sweep_;
  std::vector<FlagLine> common_;
  std::vector<SweepBlock> blocks_;
  // The flags that the current block has set itself.
  std::vector<std::string> own_names_;
};

}  // namespace

Sweep read_sweep(const std::string& path, const SettingTexts& overrides) {
  SweepReader reader;
  read_lines(path, read_text_file(path),
             [&](std::vector<std::string> words) { reader.take(FlagLine(std::move(words))); });
  return reader.finish(path, overrides);
}

}  // namespace rpc::bench
