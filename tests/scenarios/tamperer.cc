#include "tests/scenarios/tamperer.h"

#include <algorithm>
#include <utility>

#include "tests/support/datagrams.h"

namespace rpc::test::scenarios {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(wire::PacketHeader);

bool follows_handshake(wire::Kind kind) {
  return kind == wire::Kind::kData || kind == wire::Kind::kAck || kind == wire::Kind::kClose ||
         kind == wire::Kind::kReset || kind == wire::Kind::kPath;
}

/// Whether a receiver needs no key to see that no peer would send this.
bool is_garbled(Bytes datagram) {
  if (datagram.size() < kHeaderBytes) return true;
  const auto header = decode<wire::PacketHeader>(datagram);
  return !follows_handshake(header.kind) || header.length != datagram.size();
}

}  // namespace

void Tamperer::change_pace() {
  share_ = stage_.dice.one_of({0.0, 0.02, 0.02, 0.2});
  stage_.note("tampering ", share_);
}

void Tamperer::overhear(const sim::Datagram& datagram) {
  Dice& dice = stage_.dice;
  if (!dice.chance(share_) || !follows_handshake(decode<wire::Kind>(datagram.data))) return;
  constexpr std::size_t kKept = 32;
  const Copy copy{&datagram.from, &datagram.to, joined({}, datagram.data)};
  (kept_.size() < kKept ? kept_.emplace_back() : dice.pick(kept_)) = copy;
  switch (dice.below(4)) {
    case 0:
      return flip(copy);
    case 1:
      return truncate(copy);
    case 2:
      return inject("replayed", dice.pick(kept_));
    default:
      return reflect(copy);
  }
}

void Tamperer::flip(Copy copy) {
  Dice& dice = stage_.dice;
  const std::size_t size = copy.data.size();
  // The header and the trailer are a small part of a full datagram, and have most of its fields.
  const std::size_t index = dice.one_of(
      {dice.below(kHeaderBytes), dice.below(size), size - 1 - dice.below(wire::kTrailerBytes)});
  copy.data[index] ^= std::byte{1} << dice.below(8);
  inject("flipped", copy);
}

void Tamperer::truncate(Copy copy) {
  copy.data.resize(stage_.dice.below(copy.data.size()));
  // Once the length agrees, only the tag can show the cut.
  if (copy.data.size() >= kHeaderBytes && stage_.dice.chance(0.9)) {
    copy.data =
        packet(decode<wire::PacketHeader>(copy.data), Bytes(copy.data).subspan(kHeaderBytes));
  }
  inject("truncated", copy);
}

void Tamperer::reflect(Copy copy) {
  auto header = decode<wire::PacketHeader>(copy.data);
  const auto opposite = std::ranges::find(kept_, ~header.token, [](const Copy& kept) {
    return std::uint64_t{decode<wire::PacketHeader>(kept.data).token};
  });
  // With the id and token of the other direction, only the key can show who sent it.
  if (opposite != kept_.end() && stage_.dice.chance(0.75)) {
    header.link = decode<wire::PacketHeader>(opposite->data).link;
    header.token = ~header.token;
    detail::store(copy.data.data(), header);
  }
  std::swap(copy.from, copy.to);
  inject("reflected", copy);
}

void Tamperer::inject(std::string_view deed, const Copy& copy) {
  stage_.count(deed);
  stage_.trace_datagram(deed, {*copy.from, *copy.to, copy.data});
  if (is_garbled(copy.data)) {
    ++std::ranges::find(cast_, copy.to->address(), &Member::address)->garbled_datagrams;
  }
  stage_.network().inject(*copy.from, *copy.to, copy.data);
}

}  // namespace rpc::test::scenarios
