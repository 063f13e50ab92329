// Encrypts and authenticates the packets of one link.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/base/branch.h"
#include "lib/packet/wire.h"
#include "lib/security/aes_gcm.h"

namespace rpc::detail {

/// The key of one direction for one phase, derived as in RFC 9001, sections 5.1 and 6.1.
class PacketKey {
 public:
  explicit PacketKey(const Secret& secret);

  PacketKey next() const;

  AesGcm::Nonce nonce(std::uint64_t counter) const;
  AesGcm& cipher() {
    if (rarely(cipher_ == nullptr)) cipher_ = std::make_unique<AesGcm>(key_);
    return *cipher_;
  }

  /// Frees the expanded key, which is as large as the rest of a session.
  void trim() { cipher_.reset(); }

 private:
  Secret secret_;
  AesGcm::Key key_;
  SecretBytes<sizeof(AesGcm::Nonce)> iv_;
  std::unique_ptr<AesGcm> cipher_;
};

/// Each sealed packet carries the next value of a counter after its tag. The nonce is derived from
/// the counter, whose high bits are the key phase, so a key update needs no signalling. Replays are
/// not detected here, but by their packet numbers.
class PacketProtection {
 public:
  /// The confidentiality and integrity limits of RFC 9001, section 6.6.
  static constexpr int kPhaseBits = 23;
  static constexpr std::uint64_t kMaxForgeries = std::uint64_t{1} << 52;
  /// Just below the first key update, so that even short tests exercise one.
  static constexpr std::uint64_t kFirstCounter = (1 << kPhaseBits) - 16;

  PacketProtection(const Secret& send_secret, const Secret& receive_secret)
      : send_key_(send_secret), receive_key_(receive_secret) {}

  /// Encrypts a packet into `output`, and returns the datagram. `head` starts with the header, and
  /// `output` may be `head.data()`.
  Bytes seal(Bytes head, Bytes body, std::byte* output);

  /// Decrypts `sealed`, the bytes after the header, into `output`, which needs room for all of
  /// them. Returns the payload, or nothing if authentication fails.
  std::optional<Bytes> open(const wire::PacketHeader& header, Bytes sealed, std::byte* output);

  void trim();

 private:
  PacketKey* other_receive_key(std::uint64_t phase);

  std::uint64_t next_counter_ = kFirstCounter;
  std::uint64_t receive_phase_ = 0;
  std::uint64_t forgeries_ = 0;
  PacketKey send_key_;
  PacketKey receive_key_;
  /// Kept for packets that were reordered across a key update.
  std::unique_ptr<PacketKey> previous_receive_key_;
  /// Cached, so that forged packets cannot force repeated key derivations.
  std::unique_ptr<PacketKey> next_receive_key_;
};

}  // namespace rpc::detail
