// One received part of a long message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "lib/base/bytes.h"
#include "lib/call/fragment_layout.h"

namespace rpc::detail {

/// A fragment whose size and place have been checked.
struct Fragment {
  wire::MessageShape shape() const { return layout.shape(); }

  const wire::FragmentLayout& layout;
  std::uint32_t index = 0;
  wire::RequestHeader request{};
  wire::FragmentPlace place;
  Bytes bytes;
};

/// Whether the body of a fragment's frame, which must hold a FragmentHeader, has these two fields.
inline bool is_fragment_of(Bytes body, wire::MessageShape shape, std::uint32_t index) {
  return std::memcmp(body.data(), &shape, sizeof(shape)) == 0 &&
         load<std::uint32_t>(&body[offsetof(wire::FragmentHeader, index)]) == index;
}

/// Checks the fragments of one session. It keeps the last one's layout, which the next usually has.
class FragmentParser {
 public:
  /// The result is valid until the next call. Only `body` may differ between calls.
  std::optional<Fragment> parse(Bytes body, std::uint32_t payload_bytes,
                                const wire::CallLimits& own, std::uint32_t max_message_bytes) {
    using Header = wire::FragmentHeader;
    if (rarely(body.size() <= sizeof(Header))) return std::nullopt;
    // The fields are read one by one, since a copy of the header would go through the stack.
    const auto shape = load<wire::MessageShape>(body.data());
    if (shape != layout_.shape()) {
      if (!wire::is_valid(shape, max_message_bytes)) return std::nullopt;
      layout_ = {shape, payload_bytes, own};
    }
    const auto index = load<std::uint32_t>(body.data() + offsetof(Header, index));
    const Fragment fragment{layout_, index,
                            load<wire::RequestHeader>(body.data() + offsetof(Header, request)),
                            layout_.place_of(index), body.subspan(sizeof(Header))};
    if (rarely(fragment.bytes.size() != fragment.place.size)) return std::nullopt;
    return fragment;
  }

 private:
  /// At first it has no fragments, so it matches no frame.
  wire::FragmentLayout layout_;
};

}  // namespace rpc::detail
