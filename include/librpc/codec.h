// Codecs, which serialize the requests and responses of typed methods.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include "librpc/layout.h"
#include "librpc/types.h"

namespace rpc {

/// A codec is a type with three static functions, which any thread may call:
///
/// - `size(value)` gives the exact length of the encoding.
/// - `encode(value, out)` is called after `size`, and fills `out`, which has exactly that length
///   and may be unaligned.
/// - `decode(bytes, value)` fills a default-constructed value from untrusted bytes, and returns
///   whether they were valid.
template <typename Codec, typename T>
concept CodecFor = std::default_initializable<T> &&
                   requires(const T& value, T& decoded, std::span<std::byte> out, Bytes bytes) {
                     { Codec::size(value) } -> std::convertible_to<std::size_t>;
                     Codec::encode(value, out);
                     { Codec::decode(bytes, decoded) } -> std::same_as<bool>;
                   };

/// The request or reply of a method that has none. It works with every codec.
struct Empty {};

/// Sends an object's own bytes, with its padding zeroed, so both sides need the same layout.
/// Decoding checks only the length, so the type must hold no `bool` unless the peer is trusted. It
/// does not compile for a type in which a pointer is detected, or whose padding cannot be located.
struct TrivialCodec {
  template <detail::SelfContained T>
  static constexpr std::size_t size(const T& /*value*/) {
    return std::is_empty_v<T> ? 0 : sizeof(T);
  }

  template <detail::SelfContained T>
  static void encode(const T& value, std::span<std::byte> out) {
    if constexpr (!std::is_empty_v<T>) detail::copy_with_zero_padding(value, out.data());
  }

  template <detail::SelfContained T>
  static bool decode(Bytes bytes, T& value) {
    if (bytes.size() != size(value)) return false;
    if constexpr (!std::is_empty_v<T>) std::memcpy(&value, bytes.data(), sizeof(T));
    return true;
  }
};

}  // namespace rpc
