// Reads the one-line files of /sys and /proc. A missing or unreadable file gives an empty result.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "librpc/diagnostics.h"

namespace rpc::detail {

/// The first line of a file.
std::optional<std::string> read_line(const std::string& path);
std::optional<std::int64_t> read_integer(const std::string& path);

/// The names in a directory, sorted.
std::vector<std::string> list_directory(const std::string& path);

/// The last part of a symbolic link's target, such as a driver's name or a PCI address.
std::optional<std::string> read_link_name(const std::string& path);

/// Describes one of the kernel's network interfaces, or all of them.
DeviceSurvey survey_interface(const std::string& name);
std::vector<DeviceSurvey> survey_interfaces();

}  // namespace rpc::detail
