// The types of the methods that protoc-gen-librpc declares. They are not part of the API.
//
// An id has only 16 bits, so a server may have given the id of a method that it lacks to another.
// Each request therefore begins with a 32-bit fingerprint of its method's name. That is written as
// a protobuf field with a reserved number, so that a plain parser skips it.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "librpc/protobuf.h"
#include "librpc/typed.h"

namespace rpc::detail {

/// Lets a string literal be a template argument.
template <std::size_t kSize>
struct MethodName {
  // NOLINTNEXTLINE(google-explicit-constructor): stands in for the literal.
  constexpr MethodName(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }

  char text[kSize] = {};
};

/// Encodes a request as its method's fingerprint and then its message. The fingerprint is optional
/// when decoding, so that a caller with no generated code can send the message alone.
template <typename Message, std::uint32_t kFingerprint>
struct FingerprintCodec {
  using Inner = CodecOf<ProtobufCodec, Message>;

  /// The first three bytes are the tag of field 19000, with the wire type fixed32.
  static constexpr std::size_t kTagBytes = 3;
  static constexpr std::array<std::uint8_t, 7> kField = {0xc5,
                                                         0xa3,
                                                         0x09,
                                                         kFingerprint & 0xff,
                                                         kFingerprint >> 8 & 0xff,
                                                         kFingerprint >> 16 & 0xff,
                                                         kFingerprint >> 24};

  static std::size_t size(const Message& message) { return kField.size() + Inner::size(message); }

  static void encode(const Message& message, std::span<std::byte> out) {
    std::ranges::copy(std::as_bytes(std::span(kField)), out.begin());
    Inner::encode(message, out.subspan(kField.size()));
  }

  static bool decode(Bytes bytes, Message& message) {
    if (matches(bytes, kField.size())) return Inner::decode(bytes.subspan(kField.size()), message);
    return !has_other_fingerprint(bytes) && Inner::decode(bytes, message);
  }

  static bool has_other_fingerprint(Bytes bytes) {
    return matches(bytes, kTagBytes) && !matches(bytes, kField.size());
  }

 private:
  static bool matches(Bytes bytes, std::size_t count) {
    return as_text(bytes).starts_with(as_text(std::as_bytes(std::span(kField).first(count))));
  }
};

/// As `Method`.
template <MethodName kFullName, std::uint32_t kFingerprint, typename In, typename Out>
struct ProtobufCall {
  using Input = In;
  using Output = Out;
  using InputCodec = FingerprintCodec<In, kFingerprint>;
  using OutputCodec = CodecOf<ProtobufCodec, Out>;

  static constexpr std::string_view kName = kFullName.text;

  constexpr MethodInfo info() const { return {id, kName, is_idempotent}; }

  static bool reject_if_misdirected(Request& request) {
    if (!InputCodec::has_other_fingerprint(request.payload())) return false;
    request.reject(absl::UnimplementedError("the server lacks this method, and uses its id for " +
                                            std::string(kName)));
    return true;
  }

  MethodId id;
  bool is_idempotent;
};

/// As `StreamMethod`.
template <MethodName kFullName, std::uint32_t kFingerprint, typename In, typename Up, typename Down,
          typename Out>
struct ProtobufStreamCall {
  using Call = ProtobufCall<kFullName, kFingerprint, In, Out>;
  using Messages = Method<Up, Down, ProtobufCodec>;

  constexpr Call call() const { return {id, is_idempotent}; }
  constexpr MethodInfo info() const { return call().info(); }

  MethodId id;
  bool is_idempotent;
};

}  // namespace rpc::detail
