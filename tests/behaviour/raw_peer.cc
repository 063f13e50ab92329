#include "tests/behaviour/raw_peer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lib/call/fragment_layout.h"

namespace rpc::test::behaviour {

namespace {

// Earlier sessions may be probed meanwhile.
wire::Handshake handshake_among(const std::vector<Buffer>& datagrams, wire::Kind kind) {
  const auto found = std::ranges::find(datagrams, kind, decode<wire::Kind>);
  REQUIRE(found != datagrams.end());
  return decode<wire::Handshake>(*found);
}

}  // namespace

RawPeer::RawPeer(Testbed& bed, const Node& target)
    : network_(bed.network),
      host_(bed.network.add_host()),
      target_(*target.host),
      transport_(must(host_.open_transport())) {}

std::vector<Buffer> RawPeer::receive(Duration wait) {
  network_.run_for(wait);
  std::vector<Buffer> datagrams;
  for (bool drained = false; !drained;) {
    const Transport::Burst burst = transport_->receive(network_.now());
    for (const RxPacket& packet : burst.packets) {
      datagrams.push_back(joined({}, packet.data));
      if (decode<wire::Kind>(packet.data) != wire::Kind::kData) continue;
      const auto header = decode<wire::PacketHeader>(packet.data);
      if (header.token == ~accept_.token && !wire::precedes(header.number, received_end_)) {
        received_end_ = header.number + 1;
      }
    }
    drained = burst.drained;
  }
  return datagrams;
}

std::vector<Buffer> RawPeer::exchange(Bytes datagram) {
  network_.inject(host_, target_, datagram);
  return receive();
}

wire::Handshake RawPeer::prepare_open() {
  wire::Handshake message{.initiator_link = 7,
                          .nonce = ++nonce_,
                          .limits = kLimits,
                          .parameters = std::bit_cast<wire::Parameters>(kCallLimits)};
  const auto challenge = handshake_among(exchange(encode(message)), wire::Kind::kChallenge);
  message.kind = wire::Kind::kOpen;
  message.cookie = challenge.cookie;
  message.time_ns = 6000;
  return message;
}

void RawPeer::connect() {
  receive();
  accept_ = handshake_among(exchange(padded(prepare_open())), wire::Kind::kAccept);
  next_number_ = received_end_ = wire::kFirstNumber;
  send({});
}

wire::PacketHeader RawPeer::next_header() {
  const wire::PacketNumber number = next_number_++;
  return {.flags = wire::PacketHeader::kAckRequest,
          .link = accept_.acceptor_link,
          .token = accept_.token,
          .number = number,
          .ack = received_end_,
          .oldest_bits = static_cast<std::uint16_t>(number)};
}

std::vector<Frame> RawPeer::send(const std::vector<Frame>& frames) {
  std::vector<Frame> answers;
  for (const Buffer& datagram : exchange(data_packet(next_header(), frames))) {
    for (Frame& frame : frames_of(datagram)) answers.push_back(std::move(frame));
  }
  return answers;
}

void RawPeer::idle_for(Duration time) {
  for (const Time end = network_.now() + time; network_.now() < end;) {
    if (!receive(5ms).empty()) send({});
  }
}

Buffer RawPeer::padded(const wire::Handshake& handshake) {
  Buffer bytes = encode(handshake);
  bytes.resize(kDatagramBytes);
  return bytes;
}

Frame RawPeer::request(std::uint16_t slot, std::uint64_t generation, MethodId method,
                       Bytes payload) {
  return {{.type = wire::FrameType::kRequest, .key = wire::make_key(slot, generation)},
          joined(encode(wire::RequestHeader(method)), payload)};
}

wire::CallLimits RawPeer::target_limits() const {
  return std::bit_cast<wire::CallLimits>(accept_.parameters);
}

wire::MessageShape RawPeer::shape_of(std::uint32_t message_bytes) const {
  const bool is_skewed = wire::FragmentLayout::gains_from_skew(
      message_bytes, wire::max_payload_bytes(kDatagramBytes), target_limits());
  return {.bulk_bytes = message_bytes, .flags = is_skewed ? wire::kIsSkewed : wire::MessageFlag()};
}

Frame RawPeer::fragment(std::uint16_t slot, std::uint64_t generation, std::uint32_t message_bytes,
                        std::uint32_t index) const {
  const wire::MessageShape shape = shape_of(message_bytes);
  const wire::FragmentPlace place =
      wire::FragmentLayout(shape, wire::max_payload_bytes(kDatagramBytes), target_limits())
          .place_of(index);
  const Buffer prefix = pattern(place.offset + place.size);
  return {{.type = wire::FrameType::kRequestFragment, .key = wire::make_key(slot, generation)},
          joined(encode(wire::FragmentHeader{
                     .shape = shape, .index = index, .request = wire::RequestHeader(kSink)}),
                 Bytes(prefix).subspan(place.offset))};
}

}  // namespace rpc::test::behaviour
