// The one declaration of each flag. Parsing, help and the report all follow from it.
#pragma once

#include <librpc/settings.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace rpc::bench {

enum class FlagGroup : std::uint8_t {
  kWorkload,
  kLoad,
  kTime,
  kProcess,
  kSimulator,
  kOutput,
  kLibrary
};

/// Whether it says when a process measures.
constexpr bool is_timing_flag(std::string_view name) {
  return name == "test_ms" || name == "warmup_ms" || name == "sample_ms";
}

struct Flag {
  SettingSpec spec;
  FlagGroup group;

  /// Whether a value that one process of a run was given holds for all.
  bool is_shared() const {
    return group <= FlagGroup::kLoad || is_timing_flag(spec.name) || spec.name == "transport" ||
           spec.name == "baseline";
  }
};

/// A workload's own flags, then rpc-bench's, then the library's settings.
std::vector<Flag> flags_with(std::span<const SettingSpec> workload_flags);

std::string_view title_of(FlagGroup group);

inline constexpr int kMaxThreads = 8192;

constexpr SettingSpec integer_flag(std::string_view name, std::string_view default_value,
                                   double min, double max, std::string_view help) {
  return {name, SettingType::kInteger, default_value, help, min, max};
}

constexpr SettingSpec real_flag(std::string_view name, std::string_view default_value, double min,
                                double max, std::string_view help) {
  return {name, SettingType::kReal, default_value, help, min, max};
}

constexpr SettingSpec switch_flag(std::string_view name, std::string_view help) {
  return {name, SettingType::kBool, "off", help};
}

constexpr SettingSpec text_flag(std::string_view name, std::string_view default_value,
                                std::string_view help, std::string_view choices = {}) {
  return {.name = name, .default_value = default_value, .help = help, .choices = choices};
}

constexpr SettingSpec size_flag(std::string_view name, std::string_view default_value,
                                std::string_view help) {
  SettingSpec spec = integer_flag(name, default_value, 0, 1 << 30, help);
  spec.unit = "bytes";
  return spec;
}

constexpr SettingSpec threads_flag(std::string_view name, std::string_view help, int min = 1) {
  return integer_flag(name, "1", min, 256, help);
}

constexpr SettingSpec calls_flag(std::string_view name, std::string_view default_value,
                                 std::string_view help) {
  return integer_flag(name, default_value, 1, 1e6, help);
}

}  // namespace rpc::bench
