// The frames that carry a short message and its metadata.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "lib/call/frame_writer.h"
#include "librpc/metadata.h"

namespace rpc::detail {

/// What follows a MetadataHeader. It views the frame.
struct MetadataFrame {
  /// `body` starts with the header. Nothing if it is malformed.
  static std::optional<MetadataFrame> parse(Bytes body, std::size_t max_message_bytes) {
    if (body.size() < sizeof(wire::MetadataHeader)) return std::nullopt;
    const std::uint32_t metadata_bytes = load<wire::MetadataHeader>(body.data()).metadata_bytes;
    body = body.subspan(sizeof(wire::MetadataHeader));
    if (metadata_bytes > body.size()) return std::nullopt;
    const auto payload_bytes = static_cast<std::uint32_t>(body.size() - metadata_bytes);
    if (!wire::is_within({payload_bytes, metadata_bytes}, max_message_bytes)) return std::nullopt;
    return MetadataFrame{body.first(payload_bytes), body.last(metadata_bytes)};
  }

  bool fits(const Link& link) const {
    return sizeof(wire::MetadataHeader) + payload.size() + metadata.size() <=
           wire::short_message_bytes(link.max_payload_bytes());
  }

  /// As `write_frame`. It must fit.
  template <typename... Headers>
  std::uint64_t write(Link& link, wire::FrameType type, wire::CallKey key,
                      const Headers&... headers) const {
    const std::string both = std::string(as_text(payload)).append(as_text(metadata));
    return write_frame(link, type, key, as_bytes(both), headers...,
                       wire::MetadataHeader{static_cast<std::uint32_t>(metadata.size())});
  }

  Bytes payload;
  Bytes metadata;
};

}  // namespace rpc::detail
