// The frames that carry a short message and its metadata.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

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
    const wire::MetadataHeader header{static_cast<std::uint32_t>(metadata.size())};
    const FrameSpace space =
        reserve_frame(link, type, key, payload.size() + metadata.size(), headers..., header);
    copy_bytes(metadata, copy_bytes(payload, space.rest));
    return space.position;
  }

  Bytes payload;
  Bytes metadata;
};

}  // namespace rpc::detail
