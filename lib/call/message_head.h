// The head of a long message: what its receiver needs to know before the bulk arrives.
#pragma once

#include <cstddef>
#include <optional>

#include "lib/base/bytes.h"
#include "lib/call/frames.h"

namespace rpc::detail {

struct MessageHead {
  /// Returns nullopt if `head` is malformed. The result points into `head`.
  static std::optional<MessageHead> parse(Bytes head, wire::MessageShape shape,
                                          std::size_t max_message_bytes) {
    if (head.empty()) return MessageHead();
    if (head.size() < sizeof(HeaderSize)) return std::nullopt;
    const auto header_bytes = load<HeaderSize>(head.data());
    head = head.subspan(sizeof(HeaderSize));
    const bool has_body = shape.has(wire::kHasBody);
    if (header_bytes > (has_body ? head.size() : 0)) return std::nullopt;
    const MessageSizes sizes{header_bytes, head.size() - header_bytes, shape.bulk_bytes};
    if (!sizes.fit(max_message_bytes)) return std::nullopt;
    return MessageHead{head.first(sizes.payload), head.last(sizes.metadata)};
  }

  std::size_t size() const { return sizeof(HeaderSize) + header.size() + metadata.size(); }

  void write(std::byte* out) const {
    copy_bytes(metadata, copy_bytes(header, store(out, static_cast<HeaderSize>(header.size()))));
  }

  /// The payload of a message that has a body.
  Bytes header;
  Bytes metadata;

 private:
  using HeaderSize = wire::MessageShape::HeaderSize;
};

}  // namespace rpc::detail
