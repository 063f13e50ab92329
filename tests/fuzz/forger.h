// Turns a script into datagrams that are nearly right.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lib/call/fragment_layout.h"
#include "lib/packet/pieces.h"
#include "tests/fuzz/mock_transport.h"
#include "tests/fuzz/script.h"
#include "tests/support/datagrams.h"

namespace rpc::test::fuzz {

/// A fuzzer cannot guess secrets, so this copies them from what the endpoint sends.
class Forger {
 public:
  static constexpr wire::StatelessResetToken kResetProof = {std::byte{0x99}};

  Forger(Script& script, wire::Security security) : script_(script), security_(security) {}

  bool is_initiator() const { return is_initiator_; }

  /// What is left of a datagram for the header and the payload.
  std::uint32_t plaintext_bytes() const {
    return MockTransport::kDatagramBytes - (seals() ? wire::kTrailerBytes : 0);
  }

  void overhear(Bytes datagram) {
    const auto kind = decode<wire::Kind>(datagram);
    if (kind == wire::Kind::kData) {
      received_end_ = decode<wire::PacketHeader>(datagram).number + 1;
    } else if (kind == wire::Kind::kCrypto) {
      last_crypto_ = decode<wire::PacketHeader>(datagram);
    } else if (kind >= wire::Kind::kHello && kind <= wire::Kind::kAccept) {
      handshake_ = decode<wire::Handshake>(datagram);
      is_initiator_ = kind == wire::Kind::kChallenge || kind == wire::Kind::kAccept;
      if (!is_initiator_) handshake_.token = kOwnToken;
    }
  }

  wire::Handshake sound_handshake(wire::Kind kind) const {
    wire::Handshake message = handshake_;
    message.kind = kind;
    message.security = security_;
    message.limits = kSoundLimits;
    message.parameters = kSoundParameters;
    return message;
  }

  static Buffer padded(const wire::Handshake& message) {
    Buffer bytes = encode(message);
    bytes.resize(MockTransport::kDatagramBytes);
    return bytes;
  }

  Buffer any_handshake() {
    constexpr int kFirstForRedirect = 240;
    const int choice = script_.byte();
    const int kind = static_cast<int>(wire::Kind::kHello) + choice % 5;
    wire::Handshake message = sound_handshake(static_cast<wire::Kind>(kind));
    if (choice >= kFirstForRedirect) {
      message.kind = wire::Kind::kRedirect;
      message.acceptor_link = choice;
    }
    Buffer bytes = padded(message);
    scribble(std::span(bytes).first(sizeof(wire::Handshake)));
    limits_ = decode<wire::Handshake>(bytes).limits;
    parameters_ = decode<wire::Handshake>(bytes).parameters;
    bytes.resize(bytes.size() - script_.byte());
    return bytes;
  }

  /// It repeats the latest offer, however odd, so that a sealed session can open with that too.
  Buffer sound_confirmation() const {
    return encode(wire::Confirmation{
        .nonce = handshake_.nonce,
        .token = token(),
        .sender = {.link = is_initiator_ ? handshake_.initiator_link : handshake_.acceptor_link,
                   .limits = limits_,
                   .parameters = parameters_},
        .receiver = {.link = link(),
                     .limits = handshake_.limits,
                     .parameters = handshake_.parameters},
        .stateless_reset_token = kResetProof});
  }

  Buffer any_confirmation() {
    Buffer bytes = sound_confirmation();
    scribble(bytes);
    // The proof stays as it was, so that a Reset is known to be true or forged.
    detail::store(&bytes[offsetof(wire::Confirmation, stateless_reset_token)], kResetProof);
    if (script_.byte() % 8 == 7) bytes.resize(1 + script_.byte());
    return bytes;
  }

  wire::PacketHeader crypto_header() const {
    return {.kind = wire::Kind::kCrypto, .link = link(), .token = token()};
  }

  /// It is near the point that the endpoint's stream has reached.
  Buffer any_crypto_packet() {
    wire::PacketHeader header = crypto_header();
    header.flags = script_.byte();
    header.number = last_crypto_.ack + script_.mostly_below<std::uint32_t>(4);
    header.number -= script_.mostly_below<std::uint32_t>(4);
    header.ack = last_crypto_.number + script_.mostly_below<std::uint32_t>(255);
    return packet(header, script_.bytes(script_.byte() % 64));
  }

  /// It acknowledges everything.
  wire::PacketHeader sound_header(wire::Kind kind = wire::Kind::kData) {
    const auto oldest_bits = static_cast<std::uint16_t>(next_data_number_);
    return {.kind = kind,
            .link = link(),
            // A Reset echoes the token of the packet that caused it.
            .token = kind == wire::Kind::kReset ? ~token() : token(),
            .number = kind == wire::Kind::kData ? next_data_number_++ : next_control_number_++,
            .ack = received_end_,
            .ack_delay_ns = 0,
            .oldest_bits = oldest_bits};
  }

  Buffer any_data_packet() {
    const wire::PacketHeader header = any_header(wire::Kind::kData);
    std::vector<Frame> frames(script_.byte() % 4);
    for (Frame& frame : frames) frame = any_frame();
    Buffer bytes = data_packet(header, frames);
    scribble(bytes);
    return bytes;
  }

  /// A run of the fragments of a message that may have a body, a stream or a direct transfer.
  std::vector<Buffer> any_fragments(wire::CallKey key, bool is_response) {
    constexpr std::array<std::uint32_t, 4> kSizes = {1, 300, 1000, 5000};
    const std::uint8_t choice = script_.byte();
    wire::FragmentHeader header{
        .shape = {.bulk_bytes = kSizes[choice % 4],
                  .head_bytes = static_cast<std::uint16_t>(choice < 200 ? 2 : 300),
                  .flags = static_cast<std::uint16_t>(choice / 4 % 16)},
        .index = script_.mostly_below<std::uint32_t>(3),
        .request = wire::RequestHeader(script_.byte() % 2)};
    const auto type =
        is_response ? wire::FrameType::kResponseFragment : wire::FrameType::kRequestFragment;
    std::vector<Buffer> packets;
    for (int left = 1 + script_.byte() % 32; left != 0; --left, header.index += 1) {
      const std::size_t size = fragment_size(header);
      if (size == 0) break;
      packets.push_back(data_packet(
          sound_header(), {{{.type = type, .key = key}, joined(encode(header), Buffer(size))}}));
    }
    return packets;
  }

  /// A frame of a direct transfer or of a stream, or a request that opens one.
  Buffer any_transfer_packet(wire::CallKey key, std::uint64_t offer) {
    using Type = wire::FrameType;
    const int index = script_.byte() % 9;
    const Type type = index == 8 ? Type::kRequestWithMetadata
                                 : static_cast<Type>(static_cast<int>(Type::kRequestPull) + index);
    return data_packet(sound_header(),
                       {{{.type = type, .key = key}, any_transfer_body(type, offer)}});
  }

  Buffer any_ack() {
    wire::PacketHeader header = any_header(wire::Kind::kAck);
    header.ack -= script_.mostly_below<std::uint32_t>(32);
    Buffer ranges;
    wire::NumberRange range{.end = header.ack};
    for (int count = script_.byte() % 8; count != 0; --count) {
      range.first = range.end + script_.mostly_below<std::uint32_t>(8);
      range.end = range.first + script_.mostly_below<std::uint32_t>(8);
      ranges = joined(std::move(ranges), encode(range));
    }
    Buffer bytes = packet(header, ranges);
    scribble(bytes);
    return bytes;
  }

  Buffer any_path_message() {
    const wire::PathMessage message{
        static_cast<wire::PathMessage::Type>(script_.mostly_below<std::uint8_t>(5)),
        std::uint64_t{script_.byte()} * 4};
    return packet(any_header(wire::Kind::kPath), followed_by_any_bytes(encode(message)));
  }

  std::vector<Buffer> any_pieces_of(Bytes whole) {
    std::vector<Buffer> pieces;
    if (whole.size() < sizeof(wire::PacketHeader)) return pieces;
    detail::cut_into_pieces(whole, sizeof(wire::PacketHeader) + script_.byte(), script_.byte(),
                            [&](Buffer piece) { scribble(pieces.emplace_back(std::move(piece))); });
    return pieces;
  }

  Buffer any_close_or_reset() {
    wire::PacketHeader header =
        any_header(script_.byte() % 2 == 0 ? wire::Kind::kClose : wire::Kind::kReset);
    header.cause = script_.mostly_below<std::uint8_t>(20);
    const bool has_proof = seals() && header.kind == wire::Kind::kReset;
    return packet(header, has_proof ? Bytes(kResetProof) : Bytes());
  }

 private:
  static constexpr std::uint64_t kOwnToken = 0x1122334455667788;
  static constexpr wire::Limits kSoundLimits = {
      .window_bytes = 4000,
      .window_packets = 16,
      .max_datagram_bytes = MockTransport::kDatagramBytes};
  static inline const auto kSoundParameters = std::bit_cast<wire::Parameters>(
      wire::CallLimits{.max_message_bytes = 8000, .unscheduled_bytes = 500, .last_slot = 7});

  bool seals() const { return security_ != wire::Security::kNone; }

  /// These two are for the header of a packet to the endpoint.
  std::uint32_t link() const {
    return is_initiator_ ? handshake_.acceptor_link : handshake_.initiator_link;
  }
  std::uint64_t token() const { return is_initiator_ ? handshake_.token : ~handshake_.token; }

  wire::PacketHeader any_header(wire::Kind kind) {
    wire::PacketHeader header = sound_header(kind);
    const std::uint8_t choice = script_.byte();
    header.flags = choice >> 6;
    if (choice % 2 == 0) return header;
    const auto skipped = script_.mostly_below<std::uint32_t>(4);
    if (kind == wire::Kind::kData) next_data_number_ += skipped;
    header.number += skipped - script_.mostly_below<std::uint32_t>(8);
    header.ack -= script_.mostly_below<std::uint32_t>(8);
    header.ack_delay_ns = script_.mostly_below<std::uint32_t>(255);
    header.oldest_bits -= script_.mostly_below<std::uint16_t>(64);
    header.marks = script_.byte();
    return header;
  }

  Frame any_frame() {
    using Type = wire::FrameType;
    const auto type = static_cast<Type>(script_.byte() % (static_cast<int>(Type::kGoAway) + 2));
    const auto slot = script_.mostly_below<std::uint16_t>(4);
    const auto generation = script_.mostly_below<std::uint64_t>(8);
    return {{.type = type, .key = wire::make_key(slot, generation)}, any_body(type)};
  }

  Buffer any_body(wire::FrameType type) {
    using Type = wire::FrameType;
    switch (type) {
      case Type::kAnnounce:
        return encode(wire::Announcement{
            any_request_header(), {script_.mostly_below<std::uint32_t>(255), any_head_size()}});
      case Type::kRequestWithMetadata:
        return followed_by_any_metadata(encode(any_request_header()));
      case Type::kResponseWithMetadata:
        return followed_by_any_metadata({});
      case Type::kRequest:
      case Type::kReturn:
        return followed_by_any_bytes(encode(any_request_header()));
      case Type::kError:
        return followed_by_any_bytes(encode(wire::ErrorHeader{
            .code = script_.mostly_below<std::uint8_t>(17),
            .cause = static_cast<Cause>(script_.mostly_below<std::uint8_t>(23)),
            .execution = static_cast<Execution>(script_.mostly_below<std::uint8_t>(3))}));
      case Type::kRequestFragment:
      case Type::kResponseFragment:
        return any_fragment();
      case Type::kRequestGrant:
      case Type::kResponseGrant:
        return encode(wire::Grant{script_.mostly_below<std::uint32_t>(32),
                                  script_.mostly_below<std::uint32_t>(4)});
      case Type::kDrain:
        return script_.bytes(1);
      default:
        return followed_by_any_bytes({});
    }
  }

  Buffer any_transfer_body(wire::FrameType type, std::uint64_t offer) {
    using Type = wire::FrameType;
    const auto any_hundreds = [this] { return script_.mostly_below<std::uint32_t>(51) * 100; };
    switch (type) {
      case Type::kRequestWithMetadata:
        return joined(encode(any_request_header()),
                      encode(wire::MetadataHeader{.flags = wire::kOpensStream}));
      case Type::kRequestPull:
      case Type::kResponsePull:
        return joined(encode(wire::DirectHeader{any_hundreds()}), as_bytes("pull"));
      case Type::kRequestOffer:
      case Type::kResponseOffer:
        return joined(encode(wire::DirectHeader{any_hundreds(), any_hundreds()}), encode(offer));
      default: {
        const auto offset = script_.mostly_below<std::uint64_t>(16) * 4;
        const std::uint8_t choice = script_.byte();
        const bool is_data = type <= Type::kCalleeData;
        const Buffer header =
            encode(wire::StreamOffset(is_data ? offset : offset * 500, choice % 2 != 0));
        return joined(header, script_.bytes(is_data ? choice / 2 % 5 * 4 : 0));
      }
    }
  }

  Buffer followed_by_any_bytes(Buffer start) {
    return joined(std::move(start), script_.bytes(script_.byte() % 16));
  }

  /// A header, a payload and one entry, whose sizes mostly agree.
  Buffer followed_by_any_metadata(Buffer start) {
    const Buffer key = script_.bytes(script_.byte() % 4);
    Buffer entry = joined({}, Metadata{{as_text(key), "value"}}.bytes());
    scribble(entry);
    const wire::MetadataHeader header{
        static_cast<std::uint16_t>(entry.size() + script_.mostly_below<std::uint32_t>(2))};
    return joined(followed_by_any_bytes(joined(std::move(start), encode(header))), entry);
  }

  std::uint16_t any_head_size() { return script_.mostly_below<std::uint16_t>(4) * 211; }

  wire::RequestHeader any_request_header() {
    const auto method = script_.mostly_below<MethodId>(6);
    const auto timeout = script_.mostly_below<std::uint64_t>(4);
    // Zero becomes no limit.
    return std::bit_cast<wire::RequestHeader>((timeout - 1) << 16 | method);
  }

  Buffer any_fragment() {
    const wire::FragmentHeader header{
        .shape = {script_.mostly_below<std::uint32_t>(64) * 97, any_head_size()},
        .index = script_.mostly_below<std::uint32_t>(32),
        .request = any_request_header()};
    return joined(encode(header), Buffer(fragment_size(header)));
  }

  std::size_t fragment_size(const wire::FragmentHeader& header) const {
    const wire::FragmentLayout layout(header.shape, wire::max_payload_bytes(plaintext_bytes()),
                                      {.datagram_offset = MockTransport::kDatagramOffset});
    return layout.place_of(header.index).size;
  }

  void scribble(std::span<std::byte> bytes) {
    for (int count = script_.byte() % 4; count != 0; --count) {
      std::byte& place = bytes[script_.byte() % bytes.size()];
      place = static_cast<std::byte>(script_.byte());
    }
  }

  Script& script_;
  wire::Security security_;
  /// The endpoint's latest of each.
  wire::Handshake handshake_;
  wire::PacketHeader last_crypto_;
  /// What the endpoint was last offered.
  wire::Limits limits_ = kSoundLimits;
  wire::Parameters parameters_ = kSoundParameters;
  bool is_initiator_ = true;
  wire::PacketNumber next_data_number_ = wire::kFirstNumber;
  wire::PacketNumber next_control_number_ = wire::kFirstNumber;
  wire::PacketNumber received_end_ = wire::kFirstNumber;
};

}  // namespace rpc::test::fuzz
