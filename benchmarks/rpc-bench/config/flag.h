// The declaration of a flag. Its parsing, help, report entry and use in sweeps all follow from it.
#pragma once

#include <librpc/settings.h>

#include <cstdint>
#include <string_view>

#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {

/// What a flag's value applies to.
enum class Scope : std::uint8_t {
  kRun,      ///< Every process of the run, even if only one was given it.
  kTiming,   ///< The same, but processes that report separately may each have their own.
  kProcess,  ///< Only the process that was given it.
  kCluster,  ///< The set of processes, which cannot change within a sweep.
  kCommand,  ///< A file of this command line, which is not swept, repeated or compared.
};

struct Flag {
  SettingSpec spec;
  /// The heading under which --help lists it.
  std::string_view group = "Options";
  Scope scope = Scope::kCommand;
};

inline constexpr std::string_view kLibraryGroup = "Library";
inline constexpr std::string_view kSimulatorGroup = "Simulated network";
inline constexpr int kMaxThreads = 8192;

/// Parses text as the library parses a setting. The error names `spec` after `prefix`.
inline Value parse_value(const SettingSpec& spec, std::string_view text, const char* prefix = "") {
  const absl::StatusOr<Value> value = parse_setting(spec, text);
  if (!value.ok()) throw BadUsage("{}{}", prefix, std::string(value.status().message()));
  return *value;
}

constexpr SettingSpec integer_flag(std::string_view name, std::string_view default_value,
                                   double min, double max, std::string_view help = {}) {
  return {name, SettingType::kInteger, default_value, help, min, max};
}

constexpr SettingSpec real_flag(std::string_view name, std::string_view default_value, double min,
                                double max, std::string_view help = {}) {
  return {name, SettingType::kReal, default_value, help, min, max};
}

constexpr SettingSpec size_flag(std::string_view name, std::string_view default_value,
                                std::string_view help = {}) {
  return {name, SettingType::kInteger, default_value, help, 0, 1 << 30, {}, "bytes"};
}

constexpr SettingSpec switch_flag(std::string_view name, std::string_view help) {
  return {name, SettingType::kBool, "off", help};
}

constexpr SettingSpec text_flag(std::string_view name, std::string_view default_value,
                                std::string_view help, std::string_view choices = {}) {
  return {.name = name, .default_value = default_value, .help = help, .choices = choices};
}

}  // namespace rpc::bench
