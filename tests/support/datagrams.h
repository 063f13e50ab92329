// Builds datagrams and takes them apart, for tests that play a peer by hand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/call/frames.h"
#include "lib/packet/wire.h"
#include "tests/support/pattern.h"

namespace rpc::test {

namespace wire = detail::wire;

template <typename T>
Buffer encode(const T& value) {
  Buffer bytes(sizeof(T));
  detail::store(bytes.data(), value);
  return bytes;
}

template <typename T>
T decode(Bytes bytes) {
  if (bytes.size() < sizeof(T)) throw std::out_of_range("too few bytes to decode");
  return detail::load<T>(bytes.data());
}

Buffer joined(Buffer first, Bytes second);
Buffer from_hex(const std::string& digits);

struct Frame {
  /// `data_packet` fills in its size.
  wire::FrameHeader header;
  Buffer body = {};
};

/// Fills in the length.
Buffer packet(wire::PacketHeader header, Bytes payload);

/// Fills in the lengths.
Buffer data_packet(wire::PacketHeader header, const std::vector<Frame>& frames);

/// The frames of a well-formed datagram; none unless it is a data packet.
std::vector<Frame> frames_of(Bytes datagram);

bool has_frame(Bytes datagram, wire::FrameType type);

}  // namespace rpc::test
