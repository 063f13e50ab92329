// Converts between a Duration and the kernel's timespec.
#pragma once

#include <chrono>
#include <ctime>

#include "librpc/types.h"

namespace rpc::detail {

constexpr timespec to_timespec(Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  return {.tv_sec = seconds.count(), .tv_nsec = (duration - seconds).count()};
}

constexpr Duration to_duration(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace rpc::detail
