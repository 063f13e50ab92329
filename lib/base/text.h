// String helpers for error and log messages.
#pragma once

#include <absl/strings/str_cat.h>
#include <absl/strings/string_view.h>

#include <string>
#include <string_view>

namespace rpc::detail {

/// Debian builds Abseil with a string_view of its own, which does not convert from the standard's.
inline absl::string_view to_absl(std::string_view text) { return {text.data(), text.size()}; }

template <typename T>
const T& to_absl(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): used within one expression.
}

/// absl::StrCat that also takes std::string_view.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  return absl::StrCat(to_absl(parts)...);
}

}  // namespace rpc::detail
