// Splits a datagram that exceeds the path MTU into pieces, and reassembles it.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lib/packet/wire.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Every path is assumed to carry datagrams of this size.
inline constexpr std::uint32_t kMinPieceBytes = 128;

/// The size of the pieces when a datagram is cut into `count`.
constexpr std::uint32_t piece_bytes(std::uint32_t whole_bytes, std::uint32_t count) {
  return sizeof(wire::PieceHeader) + (whole_bytes + count - 1) / count;
}

/// `whole` starts with a PacketHeader.
void cut_into_pieces(Bytes whole, std::uint32_t limit_bytes, std::uint32_t serial,
                     absl::FunctionRef<void(std::vector<std::byte>)> add);

/// Reassembles the last few datagrams from one peer. An older incomplete one is dropped, and so
/// lost.
class Reassembler {
 public:
  /// Returns false for a malformed piece. Fills in `whole` when a piece completes its datagram.
  bool add(const wire::PieceHeader& header, Bytes bytes, std::vector<std::byte>& whole);

 private:
  static constexpr std::size_t kMaxPieces = 1024;

  struct Partial {
    wire::PieceHeader first;
    std::bitset<kMaxPieces> arrived;
    std::vector<std::byte> bytes;
  };

  std::array<Partial, 8> partials_;
};

}  // namespace rpc::detail
