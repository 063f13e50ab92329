#include "lib/memory/piece_list.h"

#include <memory>
#include <vector>

namespace rpc::detail {

void PieceList::assign(std::span<const Bytes> pieces, MsgBuf owner, const KeySources& keys) {
  std::vector<std::shared_ptr<Registration>> registrations;
  for (const Bytes piece : pieces) {
    std::optional<MemoryKey> key = keys.pool.key_of(piece);
    if (auto registration = key ? nullptr : keys.registry.find(piece, keys.session)) {
      key = registration->key;
      if (registrations.empty() || registrations.back() != registration) {
        registrations.push_back(std::move(registration));
      }
    }
    ends_.push_back(size() + piece.size());
    // Only the pieces of a destination are written to.
    pieces_.push_back({{const_cast<std::byte*>(piece.data()), piece.size()}, key});
  }
  owner_ = registrations.empty()
               ? std::move(owner)
               : MsgBuf::wrap({}, [owner = std::move(owner), kept = std::move(registrations)] {});
}

}  // namespace rpc::detail
