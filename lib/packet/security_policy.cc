#include "lib/packet/security_policy.h"

#include <sodium/crypto_shorthash_siphash24.h>

#include <array>

#include "lib/base/text.h"

namespace rpc::detail {

wire::StatelessResetToken SecurityPolicy::stateless_reset_token(std::uint32_t link,
                                                                std::uint64_t token) const {
  static_assert(sizeof(wire::StatelessResetToken) == crypto_shorthash_siphashx24_BYTES &&
                sizeof(reset_key) == crypto_shorthash_siphashx24_KEYBYTES);
  const std::array<std::uint64_t, 2> input = {link, token};
  wire::StatelessResetToken proof{};
  crypto_shorthash_siphashx24(reinterpret_cast<unsigned char*>(proof.data()),
                              reinterpret_cast<const unsigned char*>(input.data()), sizeof(input),
                              reinterpret_cast<const unsigned char*>(reset_key.data()));
  return proof;
}

std::string_view to_string(wire::Security mode) {
  switch (mode) {
    case wire::Security::kNone:
      return "none";
    case wire::Security::kPsk:
      return "psk";
    case wire::Security::kCertificate:
      return "certificate";
  }
  return "unknown";
}

std::string describe_mismatch(wire::Security peer, wire::Security own) {
  return concat("its security is ", to_string(peer), " and this endpoint's is ", to_string(own),
                "; give both sides a key_file, or both a certificate_file");
}

}  // namespace rpc::detail
