// Finds the setting that a misspelt name was meant for.
#pragma once

#include <span>
#include <string_view>

#include "librpc/settings.h"

namespace rpc::detail {

/// Returns the setting whose name differs from `name` only by a typo, by case, or in its unit.
/// Returns null if there is none.
const SettingSpec* closest_setting(std::string_view name, std::span<const SettingSpec> specs);

}  // namespace rpc::detail
