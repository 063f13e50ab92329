// How transports and controllers read their settings. This is separate from the parser, because
// each transport module links its own copy of this file.
#include <utility>

#include "lib/base/text.h"
#include "librpc/settings.h"
#include "librpc/status.h"

namespace rpc {

using detail::concat;

template <typename T>
T Settings::read(const SettingSpec& spec, T automatic) {
  const auto found = entries_.find(spec.name);
  if (found == entries_.end() || !std::holds_alternative<T>(found->second.value)) {
    throw UsageError(concat("the setting '", spec.name, "' was not declared with this type"));
  }
  Entry& entry = found->second;
  entry.was_read = true;
  if (entry.source == SettingSource::kAutomatic) entry.value = std::move(automatic);
  return std::get<T>(entry.value);
}

bool Settings::flag(const SettingSpec& spec, bool automatic) { return read(spec, automatic); }

std::int64_t Settings::integer(const SettingSpec& spec, std::int64_t automatic) {
  return read(spec, automatic);
}

double Settings::real(const SettingSpec& spec, double automatic) { return read(spec, automatic); }

std::string Settings::text(const SettingSpec& spec, std::string_view automatic) {
  return read(spec, std::string(automatic));
}

bool Settings::is_given(const SettingSpec& spec) const {
  const auto found = entries_.find(spec.name);
  return found != entries_.end() && found->second.source >= SettingSource::kEnvironment;
}

std::vector<Setting> Settings::effective() const {
  std::vector<Setting> settings;
  for (const auto& [name, entry] : entries_) {
    if (entry.was_read) settings.push_back({name, entry.value, entry.source});
  }
  return settings;
}

}  // namespace rpc
