// Writes frames into a link's send buffer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/base/bytes.h"
#include "lib/call/frames.h"
#include "lib/packet/link.h"

namespace rpc::detail {

/// Returns the end of the header. Two stores suffice, whereas the compiler would store a
/// FrameHeader field by field.
inline std::byte* store_frame_header(std::byte* place, wire::FrameType type, std::size_t body_bytes,
                                     wire::CallKey key) {
  static_assert(offsetof(wire::FrameHeader, size) == 2 && offsetof(wire::FrameHeader, key) == 4);
  const auto word = static_cast<std::uint32_t>(body_bytes << 16 | static_cast<std::uint8_t>(type));
  return store(store(place, word), key);
}

struct FrameSpace {
  std::byte* rest;
  /// For `Link::has_sent`.
  std::uint64_t position;
};

/// Encodes a frame straight into the link's next packet. Its body is `headers`, and then
/// `rest_bytes` that the caller must fill in at once.
template <typename... Headers>
FrameSpace reserve_frame(Link& link, wire::FrameType type, wire::CallKey key,
                         std::size_t rest_bytes, const Headers&... headers) {
  const std::size_t body_bytes = (rest_bytes + ... + sizeof(Headers));
  std::byte* next = link.write(sizeof(wire::FrameHeader) + body_bytes);
  const std::uint64_t position = link.write_position();
  next = store_frame_header(next, type, body_bytes, key);
  ((next = store(next, headers)), ...);
  return {next, position};
}

/// Like `reserve_frame`, but also copies `rest`. Returns the frame's position.
template <typename... Headers>
std::uint64_t write_frame(Link& link, wire::FrameType type, wire::CallKey key, Bytes rest = {},
                          const Headers&... headers) {
  const FrameSpace space = reserve_frame(link, type, key, rest.size(), headers...);
  copy_short(rest, space.rest);
  return space.position;
}

}  // namespace rpc::detail
