#include "lib/security/secret.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/params.h>
#include <openssl/sha.h>

#include "lib/security/openssl.h"

namespace rpc::detail {

void wipe(std::span<std::byte> bytes) { OPENSSL_cleanse(bytes.data(), bytes.size()); }

bool equal_in_constant_time(Bytes first, Bytes second) {
  return first.size() == second.size() &&
         CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

Secret sha256(Bytes input) {
  Secret digest;
  require_openssl(SHA256(as_chars(input.data()), input.size(), as_chars(digest.data())) != nullptr);
  return digest;
}

void expand_label(const Secret& secret, std::string_view label, Bytes context,
                  std::span<std::byte> output) {
  // Fetching the KDF takes longer than running it, so it is fetched once.
  static EVP_KDF* const kKdf = EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_TLS1_3_KDF, nullptr);
  const auto octets = [](const char* name, Bytes bytes) {
    return OSSL_PARAM_construct_octet_string(name, const_cast<std::byte*>(bytes.data()),
                                             bytes.size());
  };
  int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
  std::string digest = "SHA256";
  const std::array parameters = {
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      octets(OSSL_KDF_PARAM_KEY, secret),
      octets(OSSL_KDF_PARAM_PREFIX, as_bytes("tls13 ")),
      octets(OSSL_KDF_PARAM_LABEL, as_bytes(label)),
      context.empty() ? OSSL_PARAM_construct_end() : octets(OSSL_KDF_PARAM_DATA, context),
      OSSL_PARAM_construct_end()};
  const OpenSslPtr<EVP_KDF_CTX, EVP_KDF_CTX_free> kdf(EVP_KDF_CTX_new(kKdf));
  require_openssl(kdf != nullptr && EVP_KDF_derive(kdf.get(), as_chars(output.data()),
                                                   output.size(), parameters.data()) == 1);
}

}  // namespace rpc::detail
