#include "tests/support/datagrams.h"

#include <algorithm>
#include <utility>

namespace rpc::test {

Buffer joined(Buffer first, Bytes second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Buffer from_hex(const std::string& digits) {
  Buffer bytes(digits.size() / 2);
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    bytes[index] = static_cast<std::byte>(std::stoi(digits.substr(2 * index, 2), nullptr, 16));
  }
  return bytes;
}

Buffer packet(wire::PacketHeader header, Bytes payload) {
  header.length = static_cast<std::uint16_t>(sizeof(header) + payload.size());
  return joined(encode(header), payload);
}

Buffer data_packet(wire::PacketHeader header, const std::vector<Frame>& frames) {
  Buffer bytes;
  for (const Frame& frame : frames) {
    wire::FrameHeader sized = frame.header;
    sized.size = static_cast<std::uint16_t>(frame.body.size());
    bytes = joined(joined(std::move(bytes), encode(sized)), frame.body);
  }
  return packet(header, bytes);
}

std::vector<Frame> frames_of(Bytes datagram) {
  std::vector<Frame> frames;
  if (decode<wire::Kind>(datagram) != wire::Kind::kData) return frames;
  for (Bytes rest = datagram.subspan(sizeof(wire::PacketHeader)); !rest.empty();) {
    const auto header = decode<wire::FrameHeader>(rest);
    rest = rest.subspan(sizeof(header));
    if (header.size > rest.size()) throw std::out_of_range("a frame is longer than its datagram");
    frames.push_back({header, Buffer(rest.begin(), rest.begin() + header.size)});
    rest = rest.subspan(header.size);
  }
  return frames;
}

bool has_frame(Bytes datagram, wire::FrameType type) {
  return std::ranges::any_of(frames_of(datagram),
                             [type](const Frame& frame) { return frame.header.type == type; });
}

}  // namespace rpc::test
