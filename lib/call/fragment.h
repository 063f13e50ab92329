// One received part of a long message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/base/bytes.h"
#include "lib/call/frames.h"

namespace rpc::detail {

/// A fragment whose size and place have been checked.
struct Fragment {
  static std::optional<Fragment> parse(Bytes body, std::uint32_t payload_bytes,
                                       std::uint32_t max_message_bytes);

  wire::FragmentHeader header;
  wire::FragmentPlace place;
  Bytes bytes;
};

inline std::optional<Fragment> Fragment::parse(Bytes body, std::uint32_t payload_bytes,
                                               std::uint32_t max_message_bytes) {
  if (body.size() <= sizeof(wire::FragmentHeader)) return std::nullopt;
  // The fields are read one by one, since a copy of the header would go through the stack.
  using Header = wire::FragmentHeader;
  const Header header{load<wire::MessageShape>(body.data()),
                      load<std::uint32_t>(body.data() + offsetof(Header, index)),
                      load<wire::RequestHeader>(body.data() + offsetof(Header, request))};
  if (!wire::is_valid(header.shape, max_message_bytes)) return std::nullopt;
  const Fragment fragment{header, wire::place_of(header.index, header.shape, payload_bytes),
                          body.subspan(sizeof(header))};
  if (fragment.bytes.size() != fragment.place.size) return std::nullopt;
  return fragment;
}

}  // namespace rpc::detail
