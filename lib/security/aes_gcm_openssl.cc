#include <openssl/evp.h>

#include "lib/security/aes_gcm.h"
#include "lib/security/openssl.h"

namespace rpc::detail {

struct AesGcm::State {
  void start(const Nonce& nonce, Bytes associated, bool encrypts) const {
    require_openssl(EVP_CipherInit_ex(context.get(), nullptr, nullptr, nullptr,
                                      as_chars(nonce.data()), encrypts ? 1 : 0) == 1);
    update(associated, nullptr);
  }

  void update(Bytes input, std::byte* output) const {
    int written = 0;
    require_openssl(input.empty() ||
                    EVP_CipherUpdate(context.get(), as_chars(output), &written,
                                     as_chars(input.data()), static_cast<int>(input.size())) == 1);
  }

  bool finish() const {
    unsigned char unused = 0;
    int written = 0;
    return EVP_CipherFinal_ex(context.get(), &unused, &written) == 1;
  }

  OpenSslPtr<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context{EVP_CIPHER_CTX_new()};
};

absl::StatusOr<std::string_view> AesGcm::library() { return "OpenSSL"; }

AesGcm::AesGcm(const Key& key) : state_(std::make_unique<State>()) {
  require_openssl(state_->context != nullptr &&
                  EVP_CipherInit_ex(state_->context.get(), EVP_aes_128_gcm(), nullptr,
                                    as_chars(key.data()), nullptr, 1) == 1);
}

AesGcm::~AesGcm() = default;

void AesGcm::seal(const Nonce& nonce, Bytes associated, Bytes head, Bytes body, std::byte* output) {
  state_->start(nonce, associated, /*encrypts=*/true);
  state_->update(head, output);
  state_->update(body, output + head.size());
  require_openssl(state_->finish() &&
                  EVP_CIPHER_CTX_ctrl(state_->context.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes,
                                      output + head.size() + body.size()) == 1);
}

bool AesGcm::open(const Nonce& nonce, Bytes associated, Bytes sealed, std::byte* output) {
  state_->start(nonce, associated, /*encrypts=*/false);
  state_->update(sealed.first(sealed.size() - kTagBytes), output);
  require_openssl(EVP_CIPHER_CTX_ctrl(state_->context.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes,
                                      const_cast<std::byte*>(sealed.last(kTagBytes).data())) == 1);
  return state_->finish();
}

}  // namespace rpc::detail
