// Settings by name: how they are declared, parsed and listed.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "librpc/types.h"

namespace rpc {

enum class SettingType : std::uint8_t { kBool, kInteger, kReal, kText };

/// Declares one setting. Its parsing, its environment variable, its rpc-bench flag and its line
/// in a report all follow from this. The strings must outlive every endpoint.
struct SettingSpec {
  /// In snake case, ending in the unit. The settings of a transport or a congestion controller
  /// begin with its name.
  std::string_view name;
  SettingType type = SettingType::kText;
  /// The default, as a user would type it. Empty when the value is chosen at run time.
  std::string_view default_value = {};
  std::string_view help = {};
  /// The inclusive range of a number.
  double min = 0;
  double max = std::numeric_limits<double>::max();
  /// The allowed texts, separated by '|'. Empty allows any.
  std::string_view choices = {};
  /// The unit of a number whose name does not end in it, such as "bytes".
  std::string_view unit = {};
};

enum class SettingSource : std::uint8_t {
  kDefault,      ///< The declared default.
  kAutomatic,    ///< Chosen at run time, from the device or from other settings.
  kEnvironment,  ///< `LIBRPC_<NAME>`.
  kCode,         ///< `Options`.
};

/// A setting in effect.
struct Setting {
  std::string name;
  Value value;
  SettingSource source = SettingSource::kDefault;
};

/// Unparsed values of settings, by name.
using SettingTexts = std::map<std::string, std::string, std::less<>>;

/// Parses `text` and checks it against `spec`. The error names the setting and what it accepts.
/// A bool is on/off, true/false, yes/no or 1/0. A size, a time or a rate may have a unit, as in
/// 256MiB, 12MB, 1.5s or 500Mbps.
LIBRPC_API absl::StatusOr<Value> parse_setting(const SettingSpec& spec, std::string_view text);

/// The text that `parse_setting` turns back into `value`.
LIBRPC_API std::string to_string(const Value& value);

/// Every setting of this build: the core's, then each transport's and controller's.
LIBRPC_API std::vector<SettingSpec> setting_specs();

/// Fails if a `LIBRPC_` variable looks like a misspelling of a setting in `setting_specs()` or
/// `more`. An unknown variable that resembles no setting may belong to another build or program, so
/// it is only logged, once.
LIBRPC_API absl::Status check_environment(std::span<const SettingSpec> more = {});

/// The validated settings of one endpoint, as transports and congestion controllers read them.
/// Reading a setting adds it to `effective()`, so a report cannot miss a value that was used.
class LIBRPC_API Settings {
 public:
  /// Takes each setting from `given`, else from `LIBRPC_<NAME>` when `read_environment`, else
  /// from its default. Fails on a bad value, on a name in `given` that `specs` lacks, or as
  /// `check_environment` does.
  static absl::StatusOr<Settings> load(std::span<const SettingSpec> specs,
                                       const SettingTexts& given, bool read_environment = true);

  /// Each returns the value of a setting. If the setting has no value, `automatic` is recorded and
  /// returned. Throws `UsageError` for a spec that was not loaded or has another type.
  bool flag(const SettingSpec& spec, bool automatic = false);
  std::int64_t integer(const SettingSpec& spec, std::int64_t automatic = 0);
  double real(const SettingSpec& spec, double automatic = 0);
  std::string text(const SettingSpec& spec, std::string_view automatic = {});

  /// Whether the program or the environment gave a value.
  bool is_given(const SettingSpec& spec) const;

  /// The settings that were read, ordered by name.
  std::vector<Setting> effective() const;

 private:
  struct Entry {
    Value value;
    SettingSource source = SettingSource::kAutomatic;
    bool was_read = false;
  };

  template <typename T>
  T read(const SettingSpec& spec, T automatic);

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace rpc
