#include "benchmarks/rpc-bench/config/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstdlib>

namespace rpc::bench {

Config::Config(std::string_view workload, std::span<const Flag> flags)
    : workload_(workload), flags_(flags), is_final_(flags.size()) {
  for (const auto& [spec, group, scope] : flags) {
    entries_.push_back({std::string(spec.name)});
    if (!spec.default_value.empty()) entries_.back().value = parse_value(spec, spec.default_value);
    if (group != kLibraryGroup) continue;
    const std::string variable = "LIBRPC_" + absl::AsciiStrToUpper(entries_.back().name);
    const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): no setenv.
    try {
      if (value != nullptr && *value != '\0') set(spec.name, value, Source::kEnvironment);
    } catch (const BadUsage& error) {
      throw BadUsage("{}: {}", variable, error.what());
    }
  }
}

std::size_t Config::index_of(std::string_view name) const {
  for (std::size_t index = 0; index < flags_.size(); ++index) {
    if (flags_[index].spec.name == name) return index;
  }
  throw BadUsage("{0} has no flag --{1}; see rpc-bench {0} --help", workload_, name);
}

void Config::set(std::string_view name, std::string_view text, Source source) {
  const SettingSpec& spec = declaration(name).spec;
  const bool is_no_text = text.empty() && spec.type == SettingType::kText && spec.choices.empty();
  const bool clears = (text == "auto" || is_no_text) && spec.default_value.empty();
  entries_[index_of(name)] =
      clears ? ConfigEntry{std::string(name)}
             : ConfigEntry{std::string(name), parse_value(spec, text, "--"), source};
}

void Config::set_all(const SettingTexts& texts, Source source) {
  if (texts.contains("test_ms")) set("calls", "0", Source::kDefault);
  for (const auto& [name, text] : texts) set(name, text, source);
}

void Config::choose(std::string_view name, Value value) {
  if (is_given(name) || is_final_[index_of(name)]) return;
  entries_[index_of(name)] = {std::string(name), std::move(value), Source::kAutomatic};
}

void Config::choose_final(std::string_view name, Value value) {
  choose(name, std::move(value));
  is_final_[index_of(name)] = true;
}

Duration Config::duration(std::string_view name) const {
  const bool is_whole = declaration(name).spec.type == SettingType::kInteger;
  const double value = is_whole ? static_cast<double>(integer(name)) : real(name);
  return Duration(std::llround(value * (name.ends_with("_ms") ? 1e6 : 1e3)));
}

SettingTexts Config::texts(Source least, Scope widest) const {
  SettingTexts found;
  for (const auto& [name, value, source] : entries_) {
    if (value && source >= least && declaration(name).scope <= widest)
      found[name] = to_string(*value);
  }
  return found;
}

SettingTexts Config::library_settings() const {
  SettingTexts settings = texts(Source::kAutomatic);
  std::erase_if(settings,
                [this](auto& item) { return declaration(item.first).group != kLibraryGroup; });
  // The library refuses credentials with `none`. rpc-bench allows them, because a key also admits
  // processes to a plaintext run, and because a sweep may go over several modes.
  for (const char* name : {"key_file", "certificate_file", "private_key_file", "ca_file"}) {
    if (text("security") == "none") settings.erase(name);
  }
  return settings;
}

std::vector<int> parse_number_list(std::string_view flag, const std::string& text) {
  constexpr int kLargest = 65535;
  std::vector<int> numbers;
  // eRPC's configuration files use NA for a NUMA node with no ports.
  if (absl::EqualsIgnoreCase(text, "NA")) return numbers;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::vector<absl::string_view> ends = absl::StrSplit(part, '-');
    int first = 0;
    int last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last || last > kLargest) {
      throw BadUsage("--{} must be a list such as 0,2-5, not '{}'", flag, text);
    }
    for (int number = first; number <= last; ++number) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace rpc::bench
