// The layout of frames, which fill the payloads of packets. docs/protocol.md says what they mean.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/branch.h"
#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/packet/wire.h"
#include "lib/time/arithmetic.h"
#include "librpc/status.h"
#include "librpc/types.h"

namespace rpc::detail::wire {

/// Names a call within its session: a slot in the low 16 bits, and above it a generation that
/// grows with each use of the slot.
enum class CallKey : std::uint64_t {};

constexpr int kSlotBits = 16;

constexpr CallKey make_key(std::uint32_t slot, std::uint64_t generation) {
  return CallKey{generation << kSlotBits | slot};
}
constexpr std::uint16_t slot_of(CallKey key) { return static_cast<std::uint16_t>(key); }
constexpr std::uint64_t generation_of(CallKey key) {
  return static_cast<std::uint64_t>(key) >> kSlotBits;
}
constexpr CallKey next_key(CallKey key) {
  return CallKey{static_cast<std::uint64_t>(key) + (1U << kSlotBits)};
}

enum class FrameType : std::uint8_t {
  kRequest = 1,
  kResponse,
  kError,
  kRequestFragment,
  kResponseFragment,
  kRequestGrant,
  kResponseGrant,
  kCancel,
  kRelease,
  kFloor,
  kDrain,
  kReturn,
  kAnnounce,
  kPing,
  kPong,
  kRequestWithMetadata,
  kResponseWithMetadata,
  kGoAway,
  kRequestPull,
  kResponsePull,
  kRequestOffer,
  kResponseOffer,
  kCallerData,
  kCalleeData,
  kCallerCredit,
  kCalleeCredit,
};

constexpr bool is_fragment(FrameType type) {
  return type == FrameType::kRequestFragment || type == FrameType::kResponseFragment;
}

struct [[gnu::packed]] FrameHeader {
  FrameType type = {};
  /// A receiver ignores the flags that it does not know. There are none so far.
  std::uint8_t flags = 0;
  /// The size of the body that follows.
  std::uint16_t size = 0;
  CallKey key = {};
};

/// These read one field of a FrameHeader each, since a copy of the whole would go through the
/// stack.
inline FrameType type_in(const std::byte* header) { return load<FrameType>(header); }
inline std::size_t size_in(const std::byte* header) {
  return load<std::uint16_t>(header + offsetof(FrameHeader, size));
}
inline CallKey key_in(const std::byte* header) {
  return load<CallKey>(header + offsetof(FrameHeader, key));
}

/// Starts the body of a kRequest, and of a kReturn that carries a request back. The low 16 bits are
/// the method, and the rest is the remaining timeout, rounded down to units of 1,024 ns.
class [[gnu::packed]] RequestHeader {
 public:
  /// About nine years. It is the largest value, and stands for no limit.
  static constexpr Duration kNoTimeout{(std::int64_t{1} << 58) - 1024};

  /// `timeout` must be from zero to `kNoTimeout`.
  constexpr explicit RequestHeader(MethodId method = 0, Duration timeout = kNoTimeout)
      : word_(static_cast<std::uint64_t>(timeout.count()) >> kUnitBits << kMethodBits | method) {}

  static constexpr RequestHeader with_deadline(MethodId method, Time deadline, Time now) {
    return RequestHeader(method, std::min(until(deadline, now), kNoTimeout));
  }

  constexpr MethodId method() const { return static_cast<MethodId>(word_); }
  constexpr bool has_timeout() const { return word_ < RequestHeader().word_; }

  constexpr Duration timeout() const { return Duration(word_ >> kMethodBits << kUnitBits); }

  constexpr Time deadline(Time arrived_at) const {
    return has_timeout() ? arrived_at + timeout() : kNever;
  }

 private:
  static constexpr int kMethodBits = 16;
  static constexpr int kUnitBits = 10;

  std::uint64_t word_;
};

/// What a message has beside its payload and metadata.
enum MessageFlag : std::uint16_t {
  kOpensStream = 1,
  /// The other flags are for long messages only.
  kHasBody = 2,
  /// The sender holds the bulk back until it gets a Pull or a grant.
  kOffersDirect = 4,
  /// The bulk is cut to suit the receiver's `datagram_offset`. Unlike the others, it needs no head.
  kIsSkewed = 8,
};

/// Follows the RequestHeader of a kRequestWithMetadata, and starts the body of a
/// kResponseWithMetadata. The payload comes next, and the metadata last.
struct MetadataHeader {
  std::uint16_t metadata_bytes = 0;
  std::uint16_t flags = 0;
};

/// Starts the body of a kError. The payloads of its status follow, and the rest is its message.
struct [[gnu::packed]] ErrorHeader {
  std::uint8_t code = 0;
  Cause cause = Cause::kNone;
  Execution execution = Execution::kNotExecuted;
  std::uint16_t payload_bytes = 0;
};

/// Starts each payload of a status. The type URL and the value follow.
struct PayloadHeader {
  std::uint16_t url_bytes = 0;
  std::uint16_t value_bytes = 0;
};

/// A long message has two parts, each with its own fragments. The *bulk* is its body, or with none,
/// its payload. The *head* goes first, and is empty unless there are flags or metadata. It holds
/// the size of the payload that precedes a body, that payload, and the metadata.
struct [[gnu::packed]] MessageShape {
  using HeaderSize = std::uint16_t;

  bool operator==(const MessageShape&) const = default;
  bool has(MessageFlag flag) const { return (flags & flag) != 0; }

  std::uint32_t bulk_bytes = 0;
  std::uint16_t head_bytes = 0;
  std::uint16_t flags = 0;
};
static_assert(sizeof(MessageShape::HeaderSize) + kMaxHeaderBytes + Metadata::kMaxBytes <= 0xffff);

/// Starts the body of a fragment. FragmentLayout says which bytes follow.
struct [[gnu::packed]] FragmentHeader {
  MessageShape shape;
  std::uint32_t index = 0;
  RequestHeader request{};
};

/// The body of a kAnnounce, which is sent instead of a long request's unscheduled fragments.
struct [[gnu::packed]] Announcement {
  RequestHeader request{};
  MessageShape shape;
};

/// Starts the body of a Pull or an Offer. The transport defines the rest. A Pull requests the bulk
/// from `offset` on, and acknowledges all before it. An Offer of zero bytes declines.
struct DirectHeader {
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
};

/// In a stream's data frame, the offset of the bytes that follow. In a credit frame, which holds
/// nothing else, the flow control limit: the offset up to which data may be sent.
class StreamOffset {
 public:
  /// The caller's receive window before it sends any credit. The callee's starts at zero.
  static constexpr std::uint32_t kInitialWindow = 16 << 10;

  constexpr explicit StreamOffset(std::uint64_t offset = 0, bool is_final = false)
      : word_(offset << 1 | (is_final ? 1 : 0)) {}

  constexpr std::uint64_t offset() const { return word_ >> 1; }
  /// In data, this is the FIN bit. In a credit, it says that all data and the FIN have arrived.
  constexpr bool is_final() const { return (word_ & 1) != 0; }

 private:
  std::uint64_t word_;
};

/// Precedes each message in the bytes of a stream.
using StreamMessageSize = std::uint32_t;

struct Grant {
  bool operator==(const Grant&) const = default;

  /// Fragments with a lower index may be sent.
  std::uint32_t fragments = 0;
  /// A higher round than before means that earlier fragments were discarded.
  std::uint32_t round = 0;
};

/// What one side can receive. It travels as the handshake's Parameters.
struct CallLimits {
  std::uint32_t slots() const { return std::min<std::uint32_t>(last_slot, kLastSlot) + 1; }

  static constexpr std::uint16_t kLastSlot = 0x7fff;

  std::uint32_t max_message_bytes = 0;
  std::uint32_t unscheduled_bytes = 0;
  std::uint16_t last_slot = 0;
  /// See `TransportInfo::datagram_offset`.
  std::uint8_t datagram_offset = 0;
  std::uint8_t reserved = 0;
};

static_assert(sizeof(FrameHeader) == 12 && sizeof(RequestHeader) == 8);
static_assert(sizeof(CallLimits) == sizeof(Parameters));

/// The largest message that travels in one frame, in packets that carry `payload_bytes`.
constexpr std::uint32_t short_message_bytes(std::uint32_t payload_bytes) {
  return payload_bytes - sizeof(FrameHeader) - sizeof(RequestHeader);
}

constexpr std::uint32_t fragment_bytes(std::uint32_t payload_bytes) {
  return payload_bytes - sizeof(FrameHeader) - sizeof(FragmentHeader);
}

/// The sizes inside the head are checked later, by `MessageHead::parse`.
constexpr bool is_valid(MessageShape shape, std::size_t max_message_bytes) {
  if (shape.bulk_bytes > max_message_bytes) return false;
  if (usually(shape.head_bytes == 0))
    return (shape.flags & ~kIsSkewed) == 0 && shape.bulk_bytes != 0;
  const bool needs_bulk = (shape.flags & (kHasBody | kOffersDirect)) != 0;
  return shape.head_bytes <= sizeof(MessageShape::HeaderSize) +
                                 max_header_bytes(max_message_bytes) +
                                 max_metadata_bytes(max_message_bytes) &&
         (shape.bulk_bytes != 0 || !needs_bulk);
}

/// Returns at least one, because the first fragment announces the message.
constexpr std::uint32_t unscheduled_fragments(std::uint32_t bytes, std::uint32_t payload_bytes) {
  return std::max(bytes / fragment_bytes(payload_bytes), 1U);
}

/// Calls `visit(FrameType, CallKey, Bytes body)` for each frame, for as long as it returns true.
/// Returns whether the frames filled the payload exactly and were all visited.
template <typename Visit>
bool for_each_frame(Bytes payload, Visit visit) {
  // Offsets count up to zero at the end, so that each addition also checks the bound.
  const std::byte* const end = payload.data() + payload.size();
  std::ptrdiff_t offset = -std::ssize(payload);
  while ((offset += sizeof(FrameHeader)) <= 0) {
    const std::byte* const header = end + offset - sizeof(FrameHeader);
    const Bytes body(end + offset, size_in(header));
    offset += std::ssize(body);
    if (rarely(offset > 0) || rarely(!visit(type_in(header), key_in(header), body))) return false;
  }
  return offset == sizeof(FrameHeader);
}

}  // namespace rpc::detail::wire
