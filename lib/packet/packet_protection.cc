#include "lib/packet/packet_protection.h"

#include <utility>

#include "lib/base/bytes.h"

namespace rpc::detail {

static_assert(wire::kTrailerBytes == AesGcm::kTagBytes + sizeof(std::uint64_t));

PacketKey::PacketKey(const Secret& secret)
    : secret_(secret),
      key_(derive<AesGcm::Key>(secret, "quic key")),
      iv_(derive<decltype(iv_)>(secret, "quic iv")) {}

PacketKey PacketKey::next() const { return PacketKey(derive<Secret>(secret_, "quic ku")); }

AesGcm::Nonce PacketKey::nonce(std::uint64_t counter) const {
  AesGcm::Nonce nonce = iv_;
  std::byte* const low_bytes = nonce.data() + nonce.size() - sizeof(counter);
  store(low_bytes, load<std::uint64_t>(low_bytes) ^ __builtin_bswap64(counter));
  return nonce;
}

Bytes PacketProtection::seal(Bytes head, Bytes body, std::byte* output) {
  const std::uint64_t counter = next_counter_++;
  if (rarely(counter % (1 << kPhaseBits) == 0)) send_key_ = send_key_.next();
  auto header = load<wire::PacketHeader>(head.data());
  header.length = head.size() + body.size() + wire::kTrailerBytes;
  std::byte* const payload = store(output, header);
  send_key_.cipher().seal(send_key_.nonce(counter), {output, payload}, head.subspan(sizeof(header)),
                          body, payload);
  return {output, store(output + header.length - sizeof(counter), counter)};
}

std::optional<Bytes> PacketProtection::open(const wire::PacketHeader& header, Bytes sealed,
                                            std::byte* output) {
  if (rarely(sealed.size() < wire::kTrailerBytes) || rarely(forgeries_ == kMaxForgeries)) {
    return std::nullopt;
  }
  // The packet is copied first, since the cipher may read a byte twice and a sender on shared
  // memory could change it in between.
  const Bytes with_tag(output, copy_bytes(sealed, output) - sizeof(std::uint64_t));
  const auto counter = load<std::uint64_t>(with_tag.data() + with_tag.size());
  const std::uint64_t phase = counter >> kPhaseBits;
  PacketKey* const key =
      usually(phase == receive_phase_) ? &receive_key_ : other_receive_key(phase);
  if (rarely(key == nullptr) ||
      rarely(!key->cipher().open(key->nonce(counter), bytes_of(header), with_tag, output))) {
    ++forgeries_;
    return std::nullopt;
  }
  if (rarely(phase > receive_phase_)) {
    receive_phase_ = phase;
    std::swap(receive_key_, *next_receive_key_);
    previous_receive_key_ = std::move(next_receive_key_);
    previous_receive_key_->trim();
  }
  return Bytes(output, sealed.size() - wire::kTrailerBytes);
}

// Flow control keeps a sender from getting a whole key phase ahead of its receiver.
PacketKey* PacketProtection::other_receive_key(std::uint64_t phase) {
  if (phase + 1 == receive_phase_) return previous_receive_key_.get();
  if (phase != receive_phase_ + 1) return nullptr;
  if (!next_receive_key_) next_receive_key_ = std::make_unique<PacketKey>(receive_key_.next());
  return next_receive_key_.get();
}

void PacketProtection::trim() {
  send_key_.trim();
  receive_key_.trim();
  if (previous_receive_key_) previous_receive_key_->trim();
  next_receive_key_.reset();
}

}  // namespace rpc::detail
