// The layout of datagrams. docs/protocol.md says what they mean.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "lib/base/branch.h"
#include "lib/base/bytes.h"

namespace rpc::detail::wire {

static_assert(std::endian::native == std::endian::little, "structs are copied to the wire as is");

constexpr std::uint8_t kVersion = 2;
constexpr std::uint32_t kMinDatagramBytes = 192;
constexpr std::uint32_t kMaxDatagramBytes = 65535;

/// The first byte of a datagram. The handshake's values are the same in every version.
enum class Kind : std::uint8_t {
  kData = 0xb0,
  kClose,
  kReset,
  kHello,
  kChallenge,
  kOpen,
  kAccept,
  kRefuse,
  kAck,
  kCrypto,
  kPath,
  kPiece,
  kRedirect,
};

constexpr bool is_handshake(Kind kind) {
  return (kind >= Kind::kHello && kind <= Kind::kRefuse) || kind == Kind::kRedirect;
}

enum class Security : std::uint8_t { kNone, kPsk, kCertificate };

/// The trailer of a sealed packet: the AEAD tag, and the counter from which its nonce is derived.
constexpr std::uint32_t kTrailerBytes = 24;

/// The payload that authenticates a Reset when encryption is on, like QUIC's stateless reset token.
using StatelessResetToken = std::array<std::byte, 16>;

using PacketNumber = std::uint32_t;

/// Packet numbers start just below the wraparound, so that even short tests cross it.
constexpr PacketNumber kFirstNumber = -PacketNumber{16};

constexpr bool precedes(PacketNumber first, PacketNumber second) {
  return static_cast<std::int32_t>(first - second) < 0;
}

/// The numbers from `first` up to but not including `end`. A kAck's payload is a list of these.
struct NumberRange {
  PacketNumber first = 0;
  PacketNumber end = 0;
};

/// Starts every packet of a link. In a kCrypto, `number` and `ack` are offsets in the TLS stream.
struct [[gnu::packed, gnu::may_alias]] PacketHeader {
  /// In a kData, requests an immediate acknowledgement. In a kCrypto, requests retransmission of
  /// all unacknowledged bytes.
  static constexpr std::uint8_t kAckRequest = 1;
  /// In a kData, says that the sender's congestion controller uses ECN marks.
  static constexpr std::uint8_t kWantsMarks = 2;
  /// In a kAck, says that the sender is dropping data on purpose, so the losses do not mean a
  /// stalled path.
  static constexpr std::uint8_t kDeclining = 1;
  /// Flags of kClose. With `kSawMalformed`, packets from `ack` on may have been partly processed.
  static constexpr std::uint8_t kCleanClose = 1;
  static constexpr std::uint8_t kSawMalformed = 2;
  static constexpr std::uint32_t kNoAckDelay = std::numeric_limits<std::uint32_t>::max();

  /// The oldest data packet that the sender of a kData still tracks. `own` is the value that was
  /// read from `number` (see `header_at`).
  PacketNumber oldest(PacketNumber own) const {
    return own - static_cast<std::uint16_t>(own - oldest_bits);
  }

  Kind kind = Kind::kData;
  std::uint8_t flags = 0;
  /// The length of the whole datagram, which reveals truncation.
  std::uint16_t length = 0;
  /// The receiver's id for the link, like QUIC's destination connection ID.
  std::uint32_t link = 0;
  std::uint64_t token = 0;
  /// Data packets have one packet number space, and Ack, Path and Close packets share another.
  PacketNumber number = 0;
  /// Every data packet before this one has arrived, or is older than the peer's `oldest()`. In a
  /// kClose, no packet from this one on has arrived.
  PacketNumber ack = 0;
  /// The time from the arrival of the largest acknowledged packet to the departure of this one.
  std::uint32_t ack_delay_ns = kNoAckDelay;
  std::uint16_t oldest_bits = 0;
  /// The number of packets that have arrived with an ECN CE mark, modulo 256.
  std::uint8_t marks = 0;
  /// In a kClose, the Cause.
  std::uint8_t cause = 0;
};

/// Gives the header where it lies, which saves a copy. A peer on shared memory can still write
/// there, so a field that is checked must be read only once.
inline const PacketHeader& header_at(const std::byte* datagram) {
  return *reinterpret_cast<const PacketHeader*>(datagram);
}

/// Whether `datagram` is a kData packet that has not been truncated.
inline bool is_data_packet(std::span<const std::byte> datagram) {
  if (rarely(datagram.size() < sizeof(PacketHeader))) return false;
  const PacketHeader& header = header_at(datagram.data());
  return usually(header.kind == Kind::kData) && usually(header.length == datagram.size());
}

/// The header that the next kData of a link has, if it acknowledges nothing new. Neighbouring
/// fields are compared as one word.
class HeaderPrediction {
 public:
  HeaderPrediction(std::uint32_t link, std::uint64_t token, PacketNumber number, PacketNumber ack)
      : kind_and_link_(std::uint64_t{link} << 32 | static_cast<std::uint8_t>(Kind::kData)),
        token_(token),
        number_(number),
        ack_(ack) {}

  bool matches(std::span<const std::byte> datagram) const {
    static_assert(offsetof(PacketHeader, flags) == 1 && offsetof(PacketHeader, length) == 2 &&
                  offsetof(PacketHeader, link) == 4);
    constexpr std::uint64_t kAllButFlags = ~std::uint64_t{0xff00};
    if (rarely(datagram.size() < sizeof(PacketHeader))) return false;
    const PacketHeader& header = header_at(datagram.data());
    return usually((load<std::uint64_t>(datagram.data()) & kAllButFlags) ==
                   kind_and_link_ + (datagram.size() << 16)) &&
           usually(header.token == token_) && usually(header.number == number_) &&
           usually(header.ack == ack_);
  }

  void advance() { ++number_; }

 private:
  std::uint64_t kind_and_link_;
  std::uint64_t token_;
  PacketNumber number_;
  PacketNumber ack_;
};

/// The payload of a kPath, which padding may follow.
struct PathMessage {
  enum class Type : std::uint64_t {
    /// A path MTU probe. The value is the size of its datagram, which a kSizeEcho repeats.
    kSizeProbe,
    kSizeEcho,
    /// Sent by an initiator whose probes go unanswered, in case a NAT has changed its address.
    kRebindHint,
    /// Validates the new address, like QUIC's PATH_CHALLENGE. A kResponse repeats the value.
    kChallenge,
    kResponse,
  };

  Type type = {};
  std::uint64_t value = 0;
};

/// Starts a kPiece, which is one of the equal parts of a datagram that exceeds the path MTU.
struct PieceHeader {
  Kind kind = Kind::kPiece;
  std::uint8_t reserved = 0;
  std::uint16_t whole_bytes = 0;
  /// The link id and token of the original datagram.
  std::uint32_t link = 0;
  std::uint64_t token = 0;
  /// Identifies the original datagram.
  std::uint32_t serial = 0;
  std::uint16_t index = 0;
  std::uint16_t count = 0;
};

/// What one side can receive.
struct Limits {
  bool is_usable() const {
    return max_datagram_bytes >= kMinDatagramBytes && window_bytes != 0 && window_packets != 0;
  }
  bool operator==(const Limits&) const = default;

  std::uint32_t window_bytes = 0;
  std::uint16_t window_packets = 0;
  std::uint16_t max_datagram_bytes = 0;
};

/// The settings that the layer above passes to its peer in the handshake.
using Parameters = std::array<std::byte, 12>;

/// Whether a group of endpoints may redirect a kHello. An unknown value counts as kStay.
enum class Routing : std::uint8_t {
  kAnywhere,
  /// The Hello follows a kRedirect, and only a member of that group may accept it.
  kRedirected,
  /// The Hello must not be redirected.
  kStay,
  /// Like kStay, and reports that the group was unreachable at the port in the kRedirect.
  kReturned,
};

/// All six handshake messages have this layout, so that no reply is larger than its request.
struct Handshake {
  /// The fields before `cookie` are the same in every version.
  static constexpr std::size_t kStableBytes = 16;

  Kind kind = Kind::kHello;
  std::uint8_t version = kVersion;
  /// In a kRefuse, the Cause. A kChallenge with kOverloaded answers an Open that has to wait.
  /// In a kHello, the Routing.
  std::uint8_t cause = 0;
  /// The sender's mode, which must equal the receiver's.
  Security security = Security::kNone;
  std::uint32_t initiator_link = 0;
  std::uint64_t nonce = 0;
  std::uint64_t cookie = 0;
  /// The initiator's packets carry this token, and the acceptor's carry its complement. A kRedirect
  /// has the group's id here and a port in `acceptor_link`, and each later kHello repeats both.
  std::uint64_t token = 0;
  std::uint32_t acceptor_link = 0;
  /// A receiver ignores unknown optional features, and refuses unknown required ones.
  std::uint16_t optional_features = 0;
  std::uint16_t required_features = 0;
  /// In a kHello, a timestamp that the reply echoes. In a kOpen, the RTT that the initiator
  /// measured.
  std::uint32_t time_ns = 0;
  Limits limits = {};
  Parameters parameters = {};
};

/// The values that one side advertised in its Handshake.
struct Offer {
  bool operator==(const Offer&) const = default;

  std::uint32_t link = 0;
  std::uint32_t optional_features = 0;
  Limits limits = {};
  Parameters parameters = {};
};

/// The one message that each side sends over TLS. It authenticates the unencrypted handshake by
/// repeating its values.
struct Confirmation {
  /// Proves that the token was drawn for this handshake, so no earlier Reset has revealed its
  /// stateless reset token.
  std::uint64_t nonce = 0;
  std::uint64_t token = 0;
  Offer sender = {};
  Offer receiver = {};
  StatelessResetToken stateless_reset_token = {};
  /// From the acceptor: the Cause for which it refuses, if it does.
  std::uint8_t cause = 0;
  std::array<std::byte, 7> reserved = {};
};

static_assert(sizeof(PacketHeader) == 32 && sizeof(Handshake) == 64 && sizeof(PieceHeader) == 24);
static_assert(offsetof(Handshake, cookie) == Handshake::kStableBytes);

/// The result of processing a datagram. A declined one is valid but not acknowledged, so its sender
/// will declare it lost.
enum class Verdict : std::uint8_t { kAccepted, kMalformed, kStray, kDuplicate, kForged, kDeclined };

/// The largest payload of a data packet. The layer above derives its sizes from this.
constexpr std::uint32_t max_payload_bytes(std::uint32_t datagram_bytes,
                                          std::uint32_t trailer_bytes = 0) {
  return datagram_bytes - sizeof(PacketHeader) - trailer_bytes;
}

}  // namespace rpc::detail::wire
