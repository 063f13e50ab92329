#include "lib/packet/pieces.h"

#include <algorithm>
#include <utility>

#include "lib/base/bytes.h"

namespace rpc::detail {

void cut_into_pieces(Bytes whole, std::uint32_t limit_bytes, std::uint32_t serial,
                     absl::FunctionRef<void(std::vector<std::byte>)> add) {
  const auto packet = load<wire::PacketHeader>(whole.data());
  const std::size_t room = limit_bytes - sizeof(wire::PieceHeader);
  wire::PieceHeader header{.whole_bytes = static_cast<std::uint16_t>(whole.size()),
                           .link = packet.link,
                           .token = packet.token,
                           .serial = serial,
                           .count = static_cast<std::uint16_t>((whole.size() + room - 1) / room)};
  const std::size_t stride = piece_bytes(header.whole_bytes, header.count) - sizeof(header);
  for (; header.index < header.count; ++header.index) {
    const Bytes rest = whole.subspan(header.index * stride);
    const Bytes part = rest.first(std::min(stride, rest.size()));
    std::vector<std::byte> piece(sizeof(header) + part.size());
    copy_bytes(part, store(piece.data(), header));
    add(std::move(piece));
  }
}

bool Reassembler::add(const wire::PieceHeader& header, Bytes bytes, std::vector<std::byte>& whole) {
  if (header.index >= header.count || header.count > kMaxPieces) return false;
  const std::size_t stride = piece_bytes(header.whole_bytes, header.count) - sizeof(header);
  const std::size_t offset = header.index * stride;
  if (offset >= header.whole_bytes ||
      bytes.size() != std::min(stride, header.whole_bytes - offset)) {
    return false;
  }
  Partial& partial = partials_[header.serial % partials_.size()];
  const wire::PieceHeader& first = partial.first;
  if (first.serial != header.serial || first.token != header.token || first.count != header.count ||
      first.whole_bytes != header.whole_bytes) {
    partial = {header, {}, std::vector<std::byte>(header.whole_bytes)};
  }
  if (partial.arrived[header.index]) return true;
  partial.arrived.set(header.index);
  copy_bytes(bytes, &partial.bytes[offset]);
  if (partial.arrived.count() == header.count) whole = std::move(partial.bytes);
  return true;
}

}  // namespace rpc::detail
