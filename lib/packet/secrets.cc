#include "lib/packet/secrets.h"

#include <sodium/crypto_shorthash_siphash24.h>

namespace rpc::detail {

static_assert(sizeof(Secrets::Key) == crypto_shorthash_siphash24_KEYBYTES);

std::uint64_t Secrets::draw() {
  ++drawn_;
  return hash(std::as_bytes(std::span(&drawn_, 1)));
}

// The input is longer than that of `draw`, so no choice of nonce makes a cookie equal a token.
std::uint64_t Secrets::cookie(std::uint64_t nonce, const Route& route) const {
  const struct {
    std::uint64_t nonce;
    Route route;
  } input{nonce, route};
  return hash(std::as_bytes(std::span(&input, 1)));
}

// Anyone can obtain a cookie, so it is hashed again, with an input length that no other use has.
std::uint64_t Secrets::challenge(std::uint64_t token, const Route& route) const {
  const std::array input{cookie(token, route), token};
  return hash(std::as_bytes(std::span(input)));
}

std::uint64_t Secrets::hash(Bytes input) const {
  std::uint64_t output = 0;
  crypto_shorthash_siphash24(reinterpret_cast<unsigned char*>(&output),
                             reinterpret_cast<const unsigned char*>(input.data()), input.size(),
                             reinterpret_cast<const unsigned char*>(key_.data()));
  return output;
}

}  // namespace rpc::detail
