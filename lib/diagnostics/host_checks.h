// The checks behind `check_host`. Each reads /sys and /proc under `root`, which is empty except in
// tests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "librpc/diagnostics.h"

namespace rpc::detail {

/// Whether this process is in a user namespace other than the initial one.
bool is_in_user_namespace(const std::string& root);

/// How much memory this process may pin, or nullopt if no limit applies.
std::optional<std::int64_t> memlock_limit_bytes();
inline constexpr std::string_view kMemlockFix = "sudo prlimit --pid $$ --memlock=unlimited";

HostCheck check_hugepages(const std::string& root);
HostCheck check_memlock(std::optional<std::int64_t> limit_bytes);
HostCheck check_socket_buffers(const std::string& root);
HostCheck check_cpu_governor(const std::string& root);

}  // namespace rpc::detail
