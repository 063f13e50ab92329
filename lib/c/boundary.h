// What every function of the C API does at its boundary: it checks pointers, and turns errors and
// exceptions into a librpc_status. This folder uses only the public C++ API.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "librpc/c.h"
#include "librpc/options.h"
#include "librpc/status.h"

struct librpc_status {
  librpc_status(const absl::Status& status, rpc::Execution handler_ran);

  librpc_code code;
  librpc_execution execution;
  rpc::Cause cause;
  std::string message;
};

namespace rpc::c {

/// Null for OK. It never fails: with no memory left, it gives a status that says so.
librpc_status* to_c(const absl::Status& status,
                    Execution execution = Execution::kNotExecuted) noexcept;

/// The status for the exception that is being handled.
librpc_status* current_error() noexcept;

/// Runs `action`, which returns nothing, an `absl::Status` or a `librpc_status*`.
template <typename Action>
librpc_status* guard(Action action) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(action())>) {
      action();
      return nullptr;
    } else if constexpr (std::is_pointer_v<decltype(action())>) {
      return action();
    } else {
      return to_c(action());
    }
  } catch (...) {
    return current_error();
  }
}

/// `name` is the parameter's, for the error.
template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is NULL");
  return *pointer;
}

/// Puts a new handle in `*out`, around the value of the `absl::StatusOr` that `make` returns.
template <typename Handle, typename Make>
librpc_status* create(Handle** out, Make make) {
  return guard([&] {
    required(out, "out") = nullptr;
    auto value = make();
    if (!value.ok()) return value.status();
    *out = new Handle{*std::move(value)};
    return absl::OkStatus();
  });
}

inline Bytes to_bytes(const void* data, std::size_t size, const char* name) {
  return size == 0 ? Bytes() : Bytes(&required(static_cast<const std::byte*>(data), name), size);
}

/// The pointer is never null, so that it may be passed to `memcpy`.
inline const void* from_bytes(Bytes bytes, std::size_t* size) {
  if (size != nullptr) *size = bytes.size();
  return bytes.empty() ? static_cast<const void*>("") : bytes.data();
}

inline MethodInfo to_method(const librpc_method& method) {
  return {method.id, method.name != nullptr ? method.name : "", method.is_idempotent};
}

Options to_options(const char* address, const char* const* settings);

}  // namespace rpc::c
