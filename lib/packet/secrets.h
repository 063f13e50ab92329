// The nonces, tokens and cookies that an off-path attacker must not be able to guess.
#pragma once

#include <array>
#include <cstdint>

#include "librpc/transport.h"
#include "librpc/types.h"

namespace rpc::detail {

/// Derives every value from one key, so that a simulated run replays exactly.
class Secrets {
 public:
  using Key = std::array<std::uint64_t, 2>;

  explicit Secrets(const Key& key) : key_(key) {}

  /// A fresh nonce or token.
  std::uint64_t draw();

  /// Echoing this value proves that the sender of `nonce` receives packets on `route`.
  std::uint64_t cookie(std::uint64_t nonce, const Route& route) const;

  /// The value of the path challenge for a link that would migrate to `route`.
  std::uint64_t challenge(std::uint64_t token, const Route& route) const;

 private:
  std::uint64_t hash(Bytes input) const;

  Key key_;
  std::uint64_t drawn_ = 0;
};

}  // namespace rpc::detail
