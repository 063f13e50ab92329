#include "lib/memory/piece_list.h"

#include <algorithm>
#include <memory>
#include <vector>

namespace rpc::detail {

void PieceList::assign(std::span<const Bytes> pieces, MsgBuf owner, const KeySources& keys) {
  std::vector<std::shared_ptr<Registration>> registrations;
  if (pieces.size() > 1) several_ = std::make_unique<Several>();
  for (const Bytes piece : pieces) {
    std::optional<MemoryKey> key = keys.pool.key_of(piece);
    if (auto registration = key ? nullptr : keys.registry.find(piece, keys.session)) {
      key = registration->key;
      if (registrations.empty() || registrations.back() != registration) {
        registrations.push_back(std::move(registration));
      }
    }
    // Only the pieces of a destination are written to.
    const MemoryPiece keyed{{const_cast<std::byte*>(piece.data()), piece.size()}, key};
    if (size_ == 0) first_ = keyed;
    size_ += piece.size();
    if (several_ == nullptr) break;
    several_->pieces.push_back(keyed);
    several_->ends.push_back(size_);
  }
  owner_ = registrations.empty()
               ? std::move(owner)
               : MsgBuf::wrap({}, [owner = std::move(owner), kept = std::move(registrations)] {});
}

MemoryPiece PieceList::rest_of_later_piece(std::size_t offset) const {
  const auto end = std::ranges::upper_bound(several_->ends, offset);
  const MemoryPiece& piece = several_->pieces[end - several_->ends.begin()];
  return {piece.bytes.last(*end - offset), piece.key};
}

}  // namespace rpc::detail
