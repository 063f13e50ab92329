// The frames that carry a short message and its metadata.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/call/frame_writer.h"
#include "librpc/metadata.h"

namespace rpc::detail {

/// The parts that follow a MetadataHeader. They point into the frame.
struct MetadataFrame {
  /// `body` starts with the MetadataHeader. Returns nullopt if it is malformed.
  static std::optional<MetadataFrame> parse(Bytes body, std::size_t max_message_bytes) {
    if (body.size() < sizeof(wire::MetadataHeader)) return std::nullopt;
    const auto header = load<wire::MetadataHeader>(body.data());
    body = body.subspan(sizeof(header));
    if (header.metadata_bytes > body.size()) return std::nullopt;
    const MessageSizes sizes{body.size() - header.metadata_bytes, header.metadata_bytes};
    if (!sizes.fit(max_message_bytes)) return std::nullopt;
    return MetadataFrame{body.first(sizes.payload), body.last(sizes.metadata),
                         (header.flags & wire::kOpensStream) != 0};
  }

  bool fits(const Link& link) const {
    return sizeof(wire::MetadataHeader) + payload.size() + metadata.size() <=
           wire::short_message_bytes(link.max_payload_bytes());
  }

  /// Like `write_frame`. Requires `fits(link)`.
  template <typename... Headers>
  std::uint64_t write(Link& link, wire::FrameType type, wire::CallKey key,
                      const Headers&... headers) const {
    const wire::MetadataHeader header{static_cast<std::uint16_t>(metadata.size()),
                                      opens_stream ? wire::kOpensStream : wire::MessageFlag()};
    const FrameSpace space =
        reserve_frame(link, type, key, payload.size() + metadata.size(), headers..., header);
    copy_bytes(metadata, copy_bytes(payload, space.rest));
    return space.position;
  }

  Bytes payload;
  Bytes metadata;
  bool opens_stream = false;
};

}  // namespace rpc::detail
