// Typed methods with Protocol Buffers messages. A program that includes this links libprotobuf or
// libprotobuf-lite itself; librpc does not.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>

#include "librpc/typed.h"  // IWYU pragma: export

namespace rpc {

/// The codec for Protocol Buffers messages. A message that lacks a required field fails to decode.
struct ProtobufCodec {
  using Message = google::protobuf::MessageLite;

  static std::size_t size(const Message& message) { return message.ByteSizeLong(); }

  static void encode(const Message& message, std::span<std::byte> out) {
    // Protobuf cannot serialize 2 GiB or more. librpc refuses such a payload without reading it, so
    // `out` can stay unwritten.
    if (!std::in_range<int>(out.size())) return;
    std::ignore =
        message.SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(out.data()));
  }

  static bool decode(Bytes bytes, Message& message) {
    return message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
           message.IsInitialized();
  }
};

template <typename In, typename Out>
using ProtobufMethod = Method<In, Out, ProtobufCodec>;

}  // namespace rpc
