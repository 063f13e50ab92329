// The value of every flag of a run, and where each came from.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/config/flag.h"
#include "report/records.h"

namespace rpc::bench {

/// Methods that take a flag's name throw `BadUsage` if the workload has no such flag.
class Config {
 public:
  /// Starts from the defaults and the `LIBRPC_*` variables. Both arguments must outlive it.
  Config(std::string_view workload, std::span<const Flag> flags);

  std::string workload() const { return std::string(workload_); }
  const Flag& declaration(std::string_view name) const { return flags_[index_of(name)]; }
  const std::vector<ConfigEntry>& entries() const { return entries_; }

  /// Parses a value that the user gave. "auto" or an empty text clears a flag with no default.
  void set(std::string_view name, std::string_view text, Source source);

  /// Sets each flag. Giving `test_ms` also cancels a `calls` that a file has set.
  void set_all(const SettingTexts& texts, Source source);

  /// Records an automatic choice, unless the user gave a value.
  void choose(std::string_view name, Value value);

  /// Like `choose`, but later automatic choices do not replace the value.
  void choose_final(std::string_view name, Value value);

  bool is_given(std::string_view name) const { return entry(name).source >= Source::kFile; }
  bool is_simulated() const { return text("transport") == "sim"; }

  /// Each getter returns zero or empty text if the flag has no value.
  bool flag(std::string_view name) const { return get<bool>(name); }
  std::int64_t integer(std::string_view name) const { return get<std::int64_t>(name); }
  int count(std::string_view name) const { return static_cast<int>(integer(name)); }
  std::size_t bytes(std::string_view name) const { return static_cast<std::size_t>(integer(name)); }
  double real(std::string_view name) const { return get<double>(name); }
  std::string text(std::string_view name) const { return get<std::string>(name); }
  /// The unit comes from the name, which ends in _ms or _us.
  Duration duration(std::string_view name) const;

  /// The values from `least` or a later `Source`, of the flags whose scope is at most `widest`.
  SettingTexts texts(Source least, Scope widest = Scope::kCommand) const;

  /// The settings to pass to the library.
  SettingTexts library_settings() const;

 private:
  std::size_t index_of(std::string_view name) const;
  const ConfigEntry& entry(std::string_view name) const { return entries_[index_of(name)]; }

  template <typename T>
  T get(std::string_view name) const {
    return std::get<T>(entry(name).value.value_or(T()));
  }

  std::string_view workload_;
  std::span<const Flag> flags_;
  /// Both have an element for each of `flags_`.
  std::vector<ConfigEntry> entries_;
  std::vector<bool> is_final_;
};

/// Reads a list such as "0,2-5", or "NA" for none. Throws `BadUsage`, which names `flag`.
std::vector<int> parse_number_list(std::string_view flag, const std::string& text);

}  // namespace rpc::bench
