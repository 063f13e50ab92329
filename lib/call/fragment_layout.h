// How a long message is cut into fragments.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lib/base/branch.h"
#include "lib/call/frames.h"

namespace rpc::detail::wire {

/// Where the bytes of one fragment belong.
struct FragmentPlace {
  bool is_head = false;
  std::size_t offset = 0;
  /// 0 if the message has no such fragment.
  std::size_t size = 0;
};

/// Both sides derive it, from the message's shape and what they agreed in the handshake. That takes
/// divisions, so it is done once for a message and not for each fragment.
class FragmentLayout {
 public:
  FragmentLayout() = default;
  FragmentLayout(MessageShape shape, std::uint32_t payload_bytes, const CallLimits& receiver)
      : shape_(shape),
        head_(cut(shape.head_bytes, payload_bytes, 0)),
        bulk_(cut(shape.bulk_bytes, payload_bytes, shape.has(kIsSkewed) ? skew_for(receiver) : 0)) {
  }

  /// Whether a sender should set `kIsSkewed`. A skew helps only if a full fragment is whole cache
  /// lines. It can take one more fragment, so it is not for a bulk that might then need a grant.
  static bool gains_from_skew(std::size_t bulk_bytes, std::uint32_t payload_bytes,
                              const CallLimits& receiver) {
    return bulk_bytes > receiver.unscheduled_bytes && skew_for(receiver) != 0 &&
           fragment_bytes(payload_bytes) % kLineBytes == 0;
  }

  MessageShape shape() const { return shape_; }
  std::uint32_t count() const { return head_.count + bulk_.count; }
  std::uint32_t head_count() const { return head_.count; }

  std::uint32_t bulk_fragment_bytes() const { return bulk_.fragment_bytes; }
  /// `index` counts from the bulk's first fragment.
  std::uint32_t bulk_offset(std::uint32_t index) const {
    return bulk_.offset_of(index, shape_.bulk_bytes);
  }

  FragmentPlace place_of(std::uint32_t index) const {
    if (rarely(index < head_.count))
      return {true, head_.offset_of(index, shape_.head_bytes), head_.fragment_bytes};
    index -= head_.count;
    if (rarely(index >= bulk_.count)) return {};
    return {false, bulk_offset(index), bulk_.fragment_bytes};
  }

  /// Whether the next fragment overlaps this one because of the skew.
  bool is_skewed_after(std::uint32_t index) const {
    return index == head_.count && bulk_.skew != 0;
  }

  /// How many fragments may be sent before any grant. A direct transfer sends only its head.
  std::uint32_t first_grant(std::uint32_t unscheduled) const {
    return shape_.has(kOffersDirect) ? std::min(unscheduled, head_.count) : unscheduled;
  }

 private:
  static constexpr std::uint32_t kLineBytes = 64;
  // The headers of a fragment are one cache line, so its bytes are aligned as its datagram is.
  static_assert(sizeof(PacketHeader) + sizeof(FrameHeader) + sizeof(FragmentHeader) == kLineBytes);

  /// The head or the bulk.
  struct Part {
    /// The second fragment overlaps the first by `skew`, and the last overlaps as much as it must.
    std::uint32_t offset_of(std::uint32_t index, std::uint32_t part_bytes) const {
      return std::min(std::max<std::uint32_t>(index * fragment_bytes, skew) - skew,
                      part_bytes - fragment_bytes);
    }

    std::uint32_t count = 0;
    std::uint16_t fragment_bytes = 0;
    std::uint16_t skew = 0;
  };

  // A copy is fastest between addresses with the same offset in their cache lines. So all fragments
  // but the first are moved back by this much, to start in the message as they do in the buffer.
  static std::uint32_t skew_for(const CallLimits& receiver) {
    return (kLineBytes - receiver.datagram_offset % kLineBytes) % kLineBytes;
  }

  // The fragments of one part have the same size. UDP's GSO joins only equal datagrams, so a short
  // last fragment would cost each message a pass through the kernel's stack.
  static Part cut(std::uint32_t part_bytes, std::uint32_t payload_bytes, std::uint32_t skew) {
    const std::uint32_t alignment = skew != 0 ? kLineBytes : 16;
    if (part_bytes == 0) return {};
    const std::uint32_t most = fragment_bytes(payload_bytes);
    const std::uint32_t last_byte = part_bytes + skew - 1;
    const std::uint32_t count = last_byte / most + 1;
    const std::uint32_t aligned = (last_byte / count | (alignment - 1)) + 1;
    return {count, static_cast<std::uint16_t>(std::min({aligned, most, part_bytes})),
            static_cast<std::uint16_t>(skew)};
  }

  MessageShape shape_;
  Part head_;
  Part bulk_;
};

}  // namespace rpc::detail::wire
