#include "librpc/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>

#include "lib/base/fork_safe_mutex.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/settings/quantity.h"
#include "lib/settings/spelling.h"
#include "librpc/status.h"

namespace rpc {
namespace {

using detail::concat;
using detail::to_absl;

// Returns the shortest text that parses back to exactly `value`.
std::string real_to_string(double value, std::chars_format format) {
  std::array<char, 512> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format).ptr};
}

std::string describe_range(const SettingSpec& spec) {
  const std::string min = real_to_string(spec.min, std::chars_format::fixed);
  if (spec.max == std::numeric_limits<double>::max()) return concat(" of at least ", min);
  return concat(" from ", min, " to ", real_to_string(spec.max, std::chars_format::fixed));
}

absl::Status bad_value(const SettingSpec& spec, std::string_view text, std::string_view wanted) {
  return absl::InvalidArgumentError(concat(spec.name, " must be ", wanted, ", not '", text, "'"));
}

std::string_view unit_of(const SettingSpec& spec) {
  return spec.unit.empty() ? spec.name.substr(spec.name.rfind('_') + 1) : spec.unit;
}

absl::Status bad_number(const SettingSpec& spec, std::string_view text, std::string_view kind) {
  const std::string units = detail::units_like(unit_of(spec));
  const bool names_unit = !text.empty() && absl::ascii_isalpha(text.back()) && !units.empty();
  const absl::Status error = bad_value(spec, text, concat(kind, describe_range(spec)));
  return names_unit ? absl::InvalidArgumentError(concat(error.message(), "; its units are ", units))
                    : error;
}

// Tools that rewrite numbers turn 1000000 into 1000000.0 or 1e+06.
std::optional<std::int64_t> parse_whole_number(std::string_view text, std::string_view unit) {
  if (std::int64_t plain = 0; absl::SimpleAtoi(to_absl(text), &plain)) return plain;
  // "2.000" is ambiguous, since in much of the world it means two thousand.
  if (text.ends_with(".000") && text.find('.') <= 3) return std::nullopt;
  const std::optional<double> number = detail::parse_quantity(text, unit);
  constexpr double kLargestExact = 0x1p53;
  if (!number || std::abs(*number) > kLargestExact) return std::nullopt;
  // A decimal fraction is not exact in binary, so 1.1s misses 1100 ms by a rounding error.
  constexpr double kRoundingError = 1e-15;
  const double whole = std::round(*number);
  if (std::abs(*number - whole) > kRoundingError * std::abs(whole)) return std::nullopt;
  return static_cast<std::int64_t>(whole);
}

constexpr std::string_view kVariablePrefix = "LIBRPC_";

std::string variable_of(const SettingSpec& spec) {
  return concat(kVariablePrefix, absl::AsciiStrToUpper(to_absl(spec.name)));
}

// Returns the non-empty environment variables that start with the prefix, ignoring case.
std::vector<std::string> prefixed_variables() {
  std::vector<std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!absl::StartsWithIgnoreCase(*entry, to_absl(kVariablePrefix))) continue;
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (!parts.second.empty()) variables.push_back(parts.first);
  }
  return variables;
}

// Returns whether `variable` is new to this process. Only a new one is warned about, since a
// process has many endpoints, and only some may declare a controller's or transport's settings.
bool mark_seen(const std::string& variable) {
  // Never destroyed, so that an endpoint can be made while the program exits.
  static auto* const kSeen = new std::set<std::string>;
  static auto* const kMutex = new detail::ForkSafeMutex;
  const std::lock_guard lock(*kMutex);
  return kSeen->insert(variable).second;
}

Value empty_value(SettingType type) {
  if (type == SettingType::kBool) return false;
  if (type == SettingType::kInteger) return std::int64_t{0};
  return type == SettingType::kReal ? Value(0.0) : Value(std::string());
}

}  // namespace

absl::StatusOr<Value> parse_setting(const SettingSpec& spec, std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(to_absl(text));
  const auto in_range = [&](double number) { return number >= spec.min && number <= spec.max; };
  if (spec.type == SettingType::kBool) {
    const std::string word = absl::AsciiStrToLower(trimmed);
    bool flag = word == "on";
    if (flag || word == "off" || absl::SimpleAtob(word, &flag)) return Value(flag);
    return bad_value(spec, text, "on or off");
  }
  const std::string_view quantity(trimmed.data(), trimmed.size());
  if (spec.type == SettingType::kInteger) {
    const std::optional<std::int64_t> number = parse_whole_number(quantity, unit_of(spec));
    if (number && in_range(static_cast<double>(*number))) return Value(*number);
    return bad_number(spec, text, "a whole number");
  }
  if (spec.type == SettingType::kReal) {
    const std::optional<double> number = detail::parse_quantity(quantity, unit_of(spec));
    if (number && in_range(*number)) return Value(*number);
    return bad_number(spec, text, "a number");
  }
  const std::vector<absl::string_view> choices = absl::StrSplit(to_absl(spec.choices), '|');
  if (spec.choices.empty() || std::ranges::find(choices, trimmed) != choices.end()) {
    return Value(std::string(trimmed));
  }
  return bad_value(spec, text,
                   concat("one of ", absl::StrReplaceAll(to_absl(spec.choices), {{"|", ", "}})));
}

std::string to_string(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "on" : "off";
  if (const auto* number = std::get_if<std::int64_t>(&value)) return concat(*number);
  if (const auto* real = std::get_if<double>(&value)) {
    return real_to_string(*real, std::chars_format::general);
  }
  return std::get<std::string>(value);
}

absl::Status check_environment(std::span<const SettingSpec> more) {
  std::vector<SettingSpec> specs = setting_specs();
  specs.insert(specs.end(), more.begin(), more.end());
  for (const std::string& variable : prefixed_variables()) {
    const bool is_declared = std::ranges::find(specs, variable, variable_of) != specs.end();
    const std::string name = variable.substr(kVariablePrefix.size());
    if (const SettingSpec* closest = is_declared ? nullptr : detail::closest_setting(name, specs)) {
      return absl::InvalidArgumentError(concat("the environment variable ", variable,
                                               " names no setting; did you mean ",
                                               variable_of(*closest), "?"));
    }
    if (mark_seen(variable) && !is_declared && variable.starts_with(kVariablePrefix)) {
      detail::log(detail::LogLevel::kWarning,
                  concat("the environment variable ", variable, " names no setting of this build"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> Settings::load(std::span<const SettingSpec> specs,
                                        const SettingTexts& given, bool read_environment) {
  if (read_environment) {
    if (absl::Status spelling = check_environment(specs); !spelling.ok()) return spelling;
  }
  Settings settings;
  for (const SettingSpec& spec : specs) {
    const std::string variable = variable_of(spec);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): races only with setenv, which the library never calls.
    const char* from_environment = read_environment ? std::getenv(variable.c_str()) : nullptr;
    Entry entry{.value = empty_value(spec.type)};
    std::string_view text = spec.default_value;
    if (const auto found = given.find(spec.name); found != given.end()) {
      entry.source = SettingSource::kCode;
      text = found->second;
    } else if (from_environment != nullptr && *from_environment != '\0') {
      entry.source = SettingSource::kEnvironment;
      text = from_environment;
    } else if (!text.empty()) {
      entry.source = SettingSource::kDefault;
    }
    if (entry.source != SettingSource::kAutomatic) {
      absl::StatusOr<Value> value = parse_setting(spec, text);
      if (!value.ok() && entry.source == SettingSource::kEnvironment) {
        return absl::InvalidArgumentError(concat(variable, ": ", value.status().message()));
      }
      if (!value.ok()) return value.status();
      entry.value = *std::move(value);
    }
    settings.entries_.emplace(spec.name, std::move(entry));
  }
  for (const auto& [name, text] : given) {
    if (settings.entries_.contains(name)) continue;
    const SettingSpec* closest = detail::closest_setting(name, specs);
    return absl::InvalidArgumentError(
        concat("there is no setting named '", name, "'",
               closest != nullptr ? concat("; did you mean '", closest->name, "'?") : ""));
  }
  return settings;
}

}  // namespace rpc
