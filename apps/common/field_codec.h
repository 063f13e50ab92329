// A codec for structs that list their fields.
#pragma once

#include <librpc/types.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

namespace apps {

/// A field is an integer or enum, in the host's byte order; text, a vector, a map or an optional,
/// each after its length; or a struct with `static auto fields(auto& self) { return std::tie(...);
/// }`. A decoded `std::string_view` points into the payload.
class FieldCodec {
 public:
  template <typename T>
  static std::size_t size(const T& value) {
    std::size_t total = 0;
    write(value, [&total](rpc::Bytes part) { total += part.size(); });
    return total;
  }

  template <typename T>
  static void encode(const T& value, std::span<std::byte> out) {
    std::byte* next = out.data();
    write(value, [&next](rpc::Bytes part) { next = std::copy(part.begin(), part.end(), next); });
  }

  template <typename T>
  static bool decode(rpc::Bytes bytes, T& value) {
    return read(bytes, value) && bytes.empty();
  }

 private:
  using Length = std::uint32_t;

  template <typename T>
  static constexpr bool kIsNumber = std::is_integral_v<T> || std::is_enum_v<T>;
  template <typename T>
  static constexpr bool kIsText = std::convertible_to<T, std::string_view>;

  template <typename T, typename Sink>
  static void write(const T& value, const Sink& sink) {
    if constexpr (kIsNumber<T>) {
      sink(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (kIsText<T>) {
      write(static_cast<Length>(value.size()), sink);
      sink(rpc::as_bytes(value));
    } else if constexpr (requires { value.has_value(); }) {
      write(value.has_value(), sink);
      if (value) write(*value, sink);
    } else if constexpr (std::ranges::range<T>) {
      write(static_cast<Length>(value.size()), sink);
      for (const auto& item : value) write(item, sink);
    } else if constexpr (requires { value.second; }) {
      write(value.first, sink);
      write(value.second, sink);
    } else {
      std::apply([&](const auto&... field) { (write(field, sink), ...); }, T::fields(value));
    }
  }

  template <typename T>
  static bool read(rpc::Bytes& in, T& value) {
    if constexpr (std::same_as<T, bool>) {
      std::uint8_t byte = 0;
      const bool is_valid = read(in, byte) && byte <= 1;
      value = byte == 1;
      return is_valid;
    } else if constexpr (kIsNumber<T>) {
      if (in.size() < sizeof(T)) return false;
      std::ranges::copy(take(in, sizeof(T)), std::as_writable_bytes(std::span(&value, 1)).begin());
      return true;
    } else if constexpr (kIsText<T>) {
      Length length = 0;
      if (!read(in, length) || length > in.size()) return false;
      value = rpc::as_text(take(in, length));
      return true;
    } else if constexpr (requires { value.has_value(); }) {
      bool is_present = false;
      return read(in, is_present) && (!is_present || read(in, value.emplace()));
    } else if constexpr (std::ranges::range<T>) {
      // No memory is reserved up front, because the length comes from the peer and may be false.
      Length length = 0;
      bool is_valid = read(in, length);
      while (is_valid && length-- > 0) is_valid = read_item(in, value);
      return is_valid;
    } else {
      return std::apply([&](auto&... field) { return (read(in, field) && ...); }, T::fields(value));
    }
  }

  template <typename Container>
  static bool read_item(rpc::Bytes& in, Container& container) {
    if constexpr (requires { typename Container::mapped_type; }) {
      typename Container::key_type key{};
      return read(in, key) && read(in, container[std::move(key)]);
    } else {
      return read(in, container.emplace_back());
    }
  }

  static rpc::Bytes take(rpc::Bytes& in, std::size_t count) {
    const rpc::Bytes taken = in.first(count);
    in = in.subspan(count);
    return taken;
  }
};

}  // namespace apps
