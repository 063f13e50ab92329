// Vocabulary types that the whole API shares.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ratio>
#include <span>
#include <string>
#include <string_view>
#include <variant>

/// Marks what the shared library exports.
#define LIBRPC_API __attribute__((visibility("default")))

namespace rpc {

/// A view of a payload.
using Bytes = std::span<const std::byte>;

/// Identifies a method on a server. The application may use any value.
using MethodId = std::uint16_t;

/// Declares that running a call twice does no harm.
inline constexpr bool kIdempotent = true;

/// A method as both sides declare it: `inline constexpr MethodInfo kGet{1, "Get", kIdempotent};`.
/// It converts implicitly to and from a `MethodId`.
struct MethodInfo {
  // NOLINTBEGIN(google-explicit-constructor): the rest is optional.
  constexpr MethodInfo(MethodId method, std::string_view called = {}, bool idempotent = false)
      : id(method), is_idempotent(idempotent), name(called) {}
  constexpr operator MethodId() const { return id; }
  // NOLINTEND(google-explicit-constructor)

  MethodId id;
  /// Whether a `Channel` may repeat a call that may have run.
  bool is_idempotent;
  /// The name appears in metrics and errors, and is not sent. The string must outlive the calls
  /// that are made with it.
  std::string_view name;
};

using Duration = std::chrono::nanoseconds;

/// The type of the API's duration parameters. A duration that nanoseconds cannot hold, such as
/// `seconds::max()`, becomes `Duration::max()` or `Duration::min()`, where a plain conversion would
/// overflow.
struct ClampedDuration : Duration {
  constexpr ClampedDuration() : Duration(0) {}

  template <typename Rep, typename Period>
    requires std::convertible_to<std::chrono::duration<Rep, Period>, Duration>
  // NOLINTNEXTLINE(google-explicit-constructor): stands in for a Duration.
  constexpr ClampedDuration(std::chrono::duration<Rep, Period> time) : Duration(0) {
    rep ns = 0;
    if (__builtin_mul_overflow(time.count(), (std::ratio_divide<Period, period>::num), &ns)) {
      ns = (time.count() > 0 ? max() : min()).count();
    }
    Duration::operator=(Duration(ns));
  }
};

/// A `std::optional<Duration>` that clamps a duration to the range of nanoseconds, so that it
/// cannot overflow.
struct OptionalDuration : std::optional<Duration> {
  constexpr OptionalDuration() = default;

  // NOLINTBEGIN(google-explicit-constructor): as those of std::optional.
  constexpr OptionalDuration(std::nullopt_t /*none*/) {}
  template <std::convertible_to<ClampedDuration> Given>
  constexpr OptionalDuration(Given time) : optional(Duration(ClampedDuration(time))) {}
  template <std::convertible_to<ClampedDuration> Given>
  constexpr OptionalDuration(const std::optional<Given>& time)
      : OptionalDuration(time ? OptionalDuration(*time) : OptionalDuration()) {}
  // NOLINTEND(google-explicit-constructor)

  // The standard's comparison operators would treat a class derived from `std::optional` as a
  // value, and not as an optional.
#define LIBRPC_COMPARE_AS_OPTIONAL(OP)                                     \
  template <typename Other>                                                \
  friend constexpr bool operator OP(const OptionalDuration& left,          \
                                    const std::optional<Other>& right) {   \
    return static_cast<const optional&>(left) OP right;                    \
  }                                                                        \
  template <typename Other>                                                \
  friend constexpr bool operator OP(const std::optional<Other>& left,      \
                                    const OptionalDuration& right) {       \
    return left OP static_cast<const optional&>(right);                    \
  }                                                                        \
  template <std::same_as<OptionalDuration> Same>                           \
  friend constexpr bool operator OP(const Same& left, const Same& right) { \
    return left OP static_cast<const optional&>(right);                    \
  }
  LIBRPC_COMPARE_AS_OPTIONAL(==)
  LIBRPC_COMPARE_AS_OPTIONAL(!=)
#undef LIBRPC_COMPARE_AS_OPTIONAL
};

/// The clock of one endpoint: monotonic, and simulated on the `sim` transport. Read it with
/// `Endpoint::now()`. Its origin means nothing.
struct EndpointClock {};
using Time = std::chrono::time_point<EndpointClock, Duration>;

/// Stands for "no deadline".
inline constexpr Time kNever = Time::max();

/// The value of a setting or of a fact about a device.
using Value = std::variant<bool, std::int64_t, double, std::string>;

/// A value that was detected or chosen at run time, for reports. The name includes the unit.
struct Fact {
  std::string name;
  Value value;
};

/// `as_bytes` and `as_text` return a view of their argument's memory, and copy nothing.
inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace rpc
