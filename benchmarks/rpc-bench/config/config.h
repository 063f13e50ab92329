// Every setting of a run, with where it came from.
#pragma once

#include <librpc/settings.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/config/flags.h"
#include "report/records.h"

namespace rpc::bench {

struct Workload;

class Config {
 public:
  /// The defaults, and over them the library's settings from `LIBRPC_<NAME>`.
  explicit Config(const Workload& workload);

  const Workload& workload() const { return *workload_; }

  /// The declaration of a flag. Throws `BadUsage` if this workload has none of that name.
  const Flag& declaration(std::string_view name) const { return find(name).flag; }

  /// Takes a value that the user gave, or throws `BadUsage`. "auto", or no text, takes it back.
  void set(std::string_view name, std::string_view text, Source source);
  void set_all(const SettingTexts& texts, Source source);

  /// Takes the flags of the command line over what a file has set. `test_ms` replaces its `calls`.
  void override_with(const SettingTexts& flags);

  /// Makes an automatic choice, unless the user gave a value.
  void choose(std::string_view name, Value value);

  /// An automatic choice that no later one replaces.
  void settle(std::string_view name, Value value);

  bool is_given(std::string_view name) const { return find(name).entry.source >= Source::kFile; }

  /// Each is zero or empty if the flag has no value.
  bool flag(std::string_view name) const { return get<bool>(name); }
  std::int64_t integer(std::string_view name) const { return get<std::int64_t>(name); }
  int count(std::string_view name) const { return static_cast<int>(integer(name)); }
  std::size_t bytes(std::string_view name) const { return static_cast<std::size_t>(integer(name)); }
  double real(std::string_view name) const { return get<double>(name); }
  std::string text(std::string_view name) const { return get<std::string>(name); }

  /// A flag whose name ends in _ms or _us.
  Duration duration(std::string_view name) const;

  bool is_simulated() const { return text("transport") == "sim"; }

  /// What the user gave or rpc-bench chose.
  SettingTexts decided() const;
  SettingTexts library_settings() const;

  /// What the user gave, of the flags on which the processes of a run must agree.
  SettingTexts shared_settings() const;

  std::vector<ConfigEntry> entries() const;

 private:
  struct Item {
    Flag flag;
    ConfigEntry entry;
    bool is_settled = false;
  };

  const Item& find(std::string_view name) const;
  Item& find_to_change(std::string_view name) { return items_[&find(name) - items_.data()]; }
  SettingTexts texts(bool (*include)(const Item&)) const;

  template <typename T>
  T get(std::string_view name) const {
    const std::optional<Value>& value = find(name).entry.value;
    return value ? std::get<T>(*value) : T();
  }

  const Workload* workload_;
  std::vector<Item> items_;
};

/// Reads a list such as "0,2-5", or "NA" for none. Throws `BadUsage`, which names `flag`.
std::vector<int> parse_number_list(std::string_view flag, const std::string& text);

}  // namespace rpc::bench
