// Finds the setting that a misspelt name was meant for.
#pragma once

#include <span>
#include <string_view>

#include "librpc/settings.h"

namespace rpc::detail {

/// The setting whose name differs from `name` only by a slip of typing, by case, or in its unit.
/// Null if there is none.
const SettingSpec* meant_setting(std::string_view name, std::span<const SettingSpec> specs);

}  // namespace rpc::detail
