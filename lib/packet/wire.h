// The layout of datagrams. docs/protocol.md says what they mean.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace rpc::detail::wire {

static_assert(std::endian::native == std::endian::little, "structs are copied to the wire as is");

constexpr std::uint8_t kVersion = 2;
constexpr std::uint32_t kMinDatagramBytes = 192;
constexpr std::uint32_t kMaxDatagramBytes = 65535;

/// The first byte of a datagram. Those of the handshake are the same in every version.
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

/// What a sealed packet has after its payload: a tag, and the counter that makes its nonce.
constexpr std::uint32_t kTrailerBytes = 24;

/// The payload of a Reset from an endpoint that seals.
using ResetProof = std::array<std::byte, 16>;

using PacketNumber = std::uint32_t;

/// Numbers start just below their wrap, so that every test of any length crosses it.
constexpr PacketNumber kFirstNumber = -PacketNumber{16};

constexpr bool precedes(PacketNumber first, PacketNumber second) {
  return static_cast<std::int32_t>(first - second) < 0;
}

/// The numbers from `first` up to but not including `end`. A kAck's payload is a list of these.
struct NumberRange {
  PacketNumber first = 0;
  PacketNumber end = 0;
};

/// Starts every packet of a link. In a kCrypto, `number` and `ack` count the bytes of TLS.
struct [[gnu::packed]] PacketHeader {
  /// A flag of kData. In a kCrypto, it asks for all that is unacknowledged to be sent again.
  static constexpr std::uint8_t kAckRequest = 1;
  /// A flag of kAck: the sender is declining data for now, so its loss is no fault of the path.
  static constexpr std::uint8_t kDeclining = 1;
  /// Flags of kClose. With the second, packets from `ack` on may have taken effect in part.
  static constexpr std::uint8_t kCleanClose = 1;
  static constexpr std::uint8_t kSawMalformed = 2;
  static constexpr std::uint32_t kNoAckDelay = std::numeric_limits<std::uint32_t>::max();

  /// The oldest data packet that the sender of a kData still tracks.
  PacketNumber oldest() const { return number - static_cast<std::uint16_t>(number - oldest_bits); }

  Kind kind = Kind::kData;
  std::uint8_t flags = 0;
  /// Of the whole datagram, so that truncation shows.
  std::uint16_t length = 0;
  /// The id that the receiver gave the link. It means nothing to the sender.
  std::uint32_t link = 0;
  std::uint64_t token = 0;
  /// Data packets count in one sequence, and the other kinds in a second.
  PacketNumber number = 0;
  /// Every data packet before this one has arrived, or is older than the peer's `oldest()`. In a
  /// kClose, no packet from this one on has arrived.
  PacketNumber ack = 0;
  /// From the arrival of the newest packet that is acknowledged to the departure of this one.
  std::uint32_t ack_delay_ns = kNoAckDelay;
  std::uint16_t oldest_bits = 0;
  /// The number of packets that have arrived with an ECN CE mark, modulo 256.
  std::uint8_t marks = 0;
  /// In a kClose, the Cause.
  std::uint8_t cause = 0;
};

/// The payload of a kPath, which padding may follow.
struct PathMessage {
  enum class Type : std::uint64_t {
    /// Its value is the size of its datagram, which a kSizeEcho repeats.
    kSizeProbe,
    kSizeEcho,
    /// From an initiator whose probes go unanswered, in case its address has changed.
    kUnheard,
    /// Sent to the new address. A kResponse repeats its value.
    kChallenge,
    kResponse,
  };

  Type type = {};
  std::uint64_t value = 0;
};

/// Starts a kPiece, which is one of the equal parts of a datagram that the path no longer carries.
struct PieceHeader {
  Kind kind = Kind::kPiece;
  std::uint8_t reserved = 0;
  std::uint16_t whole_bytes = 0;
  /// These two are those of the whole.
  std::uint32_t link = 0;
  std::uint64_t token = 0;
  /// Tells one whole from the next.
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

/// What a kHello asks of a group of endpoints. An unknown value counts as kStay.
enum class Routing : std::uint8_t {
  kAnywhere,
  /// It follows a kRedirect, and only a member of that group may take it.
  kRedirected,
  /// It must not be redirected.
  kStay,
  /// The same, because the port in a kRedirect did not lead to the group.
  kReturned,
};

/// All six handshake messages, so that no reply is larger than its cause.
struct Handshake {
  /// The fields before `cookie` are the same in every version.
  static constexpr std::size_t kStableBytes = 16;

  Kind kind = Kind::kHello;
  std::uint8_t version = kVersion;
  /// In a kRefuse, the Cause. A kChallenge with kOverloaded answers an Open that has to wait.
  /// In a kHello, the Routing.
  std::uint8_t cause = 0;
  /// The sender's. The two sides must have the same.
  Security security = Security::kNone;
  std::uint32_t initiator_link = 0;
  std::uint64_t nonce = 0;
  std::uint64_t cookie = 0;
  /// The initiator's packets carry this, and the acceptor's carry its complement. A kRedirect has
  /// the group's id here and a port in `acceptor_link`, and each later kHello repeats the two.
  std::uint64_t token = 0;
  std::uint32_t acceptor_link = 0;
  /// A receiver ignores unknown bits of the first, and refuses unknown bits of the second.
  std::uint16_t optional_features = 0;
  std::uint16_t required_features = 0;
  /// A kHello has the sender's clock, and its answer echoes it. A kOpen has the round trip.
  std::uint32_t time_ns = 0;
  Limits limits = {};
  Parameters parameters = {};
};

/// What one side said of itself in a Handshake.
struct Offer {
  bool operator==(const Offer&) const = default;

  std::uint32_t link = 0;
  std::uint32_t optional_features = 0;
  Limits limits = {};
  Parameters parameters = {};
};

/// The one message that each side sends inside TLS. It repeats what travelled in the clear.
struct Confirmation {
  /// It shows that the token is newer than the dial, so nobody has been sent a Reset for it.
  std::uint64_t nonce = 0;
  std::uint64_t token = 0;
  Offer sender = {};
  Offer receiver = {};
  ResetProof reset_proof = {};
  /// From the acceptor: the Cause for which it refuses, if it does.
  std::uint8_t cause = 0;
  std::array<std::byte, 7> reserved = {};
};

static_assert(sizeof(PacketHeader) == 32 && sizeof(Handshake) == 64 && sizeof(PieceHeader) == 24);
static_assert(offsetof(Handshake, cookie) == Handshake::kStableBytes);

/// What became of a datagram. One that is declined is sound, and its sender will find it lost.
enum class Verdict : std::uint8_t { kAccepted, kMalformed, kStray, kDuplicate, kForged, kDeclined };

/// What a data packet can carry. The layer above sizes everything from this.
constexpr std::uint32_t max_payload_bytes(std::uint32_t datagram_bytes,
                                          std::uint32_t trailer_bytes = 0) {
  return datagram_bytes - sizeof(PacketHeader) - trailer_bytes;
}

}  // namespace rpc::detail::wire
