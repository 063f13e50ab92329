#include "benchmarks/rpc-bench/config/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstdlib>

#include "benchmarks/rpc-bench/config/usage.h"
#include "benchmarks/rpc-bench/workloads/workload.h"

namespace rpc::bench {
namespace {

ConfigEntry default_entry(const SettingSpec& spec) {
  if (spec.default_value.empty()) return {std::string(spec.name)};
  return {std::string(spec.name), parse_setting(spec, spec.default_value).value()};
}

}  // namespace

Config::Config(const Workload& workload) : workload_(&workload) {
  for (const Flag& flag : flags_with(workload.flags)) {
    items_.push_back({flag, default_entry(flag.spec)});
    if (flag.group != FlagGroup::kLibrary) continue;
    const std::string variable = "LIBRPC_" + absl::AsciiStrToUpper(std::string(flag.spec.name));
    const char* value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): no setenv.
    try {
      if (value != nullptr && *value != '\0') set(flag.spec.name, value, Source::kEnvironment);
    } catch (const BadUsage& error) {
      throw BadUsage("{}: {}", variable, error.what());
    }
  }
}

const Config::Item& Config::find(std::string_view name) const {
  for (const Item& item : items_) {
    if (item.flag.spec.name == name) return item;
  }
  throw BadUsage("{0} has no flag --{1}; see rpc-bench {0} --help", workload_->name, name);
}

void Config::set(std::string_view name, std::string_view text, Source source) {
  const SettingSpec& spec = declaration(name).spec;
  const bool is_no_text = text.empty() && spec.type == SettingType::kText && spec.choices.empty();
  if ((text == "auto" || is_no_text) && spec.default_value.empty()) {
    find_to_change(name).entry = default_entry(spec);
    return;
  }
  const absl::StatusOr<Value> value = parse_setting(spec, text);
  if (!value.ok()) throw BadUsage("--{}", std::string(value.status().message()));
  find_to_change(name).entry = {std::string(name), *value, source};
}

void Config::set_all(const SettingTexts& texts, Source source) {
  for (const auto& [name, text] : texts) set(name, text, source);
}

void Config::override_with(const SettingTexts& flags) {
  if (flags.contains("test_ms"))
    find_to_change("calls").entry = default_entry(declaration("calls").spec);
  set_all(flags, Source::kFlag);
}

void Config::choose(std::string_view name, Value value) {
  if (is_given(name) || find(name).is_settled) return;
  find_to_change(name).entry = {std::string(name), std::move(value), Source::kAutomatic};
}

void Config::settle(std::string_view name, Value value) {
  choose(name, std::move(value));
  find_to_change(name).is_settled = true;
}

Duration Config::duration(std::string_view name) const {
  const bool is_whole = declaration(name).spec.type == SettingType::kInteger;
  const double value = is_whole ? static_cast<double>(integer(name)) : real(name);
  return Duration(std::llround(value * (name.ends_with("_ms") ? 1e6 : 1e3)));
}

SettingTexts Config::texts(bool (*include)(const Item&)) const {
  SettingTexts found;
  for (const Item& item : items_) {
    if (item.entry.value && item.entry.source != Source::kDefault && include(item)) {
      found[item.entry.name] = to_string(*item.entry.value);
    }
  }
  return found;
}

SettingTexts Config::decided() const {
  return texts([](const Item&) { return true; });
}

SettingTexts Config::library_settings() const {
  SettingTexts settings =
      texts([](const Item& item) { return item.flag.group == FlagGroup::kLibrary; });
  // The library would refuse them. Here a key may guard only the joining of a plaintext run, and
  // one set of files may serve a sweep over the modes.
  if (text("security") == "none") {
    for (const char* name : {"key_file", "certificate_file", "private_key_file", "ca_file"}) {
      settings.erase(name);
    }
  }
  return settings;
}

SettingTexts Config::shared_settings() const {
  return texts(
      [](const Item& item) { return item.flag.is_shared() && item.entry.source >= Source::kFile; });
}

std::vector<ConfigEntry> Config::entries() const {
  std::vector<ConfigEntry> list;
  list.reserve(items_.size());
  for (const Item& item : items_) list.push_back(item.entry);
  return list;
}

std::vector<int> parse_number_list(std::string_view flag, const std::string& text) {
  constexpr int kLargest = 65535;
  std::vector<int> numbers;
  // This is how eRPC's files say that a NUMA node has no ports.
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
