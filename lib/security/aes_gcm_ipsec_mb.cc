#include "lib/security/aes_gcm.h"

// Without this, the header does not align its keys as the library needs.
#define LINUX
#include <intel-ipsec-mb.h>

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/security/openssl.h"

namespace rpc::detail {
namespace {

// The manager serves only as a table of the best functions for this processor, so threads can share
// it.
IMB_MGR* manager() {
  static IMB_MGR* const kManager = [] {
    IMB_MGR* const made = alloc_mb_mgr(0);
    if (made == nullptr || (made->features & IMB_CPUFLAGS_SSE) != IMB_CPUFLAGS_SSE) {
      return static_cast<IMB_MGR*>(nullptr);
    }
    init_mb_mgr_auto(made, nullptr);
    return made;
  }();
  return kManager;
}

}  // namespace

struct AesGcm::State {
  gcm_key_data key;
};

absl::StatusOr<std::string_view> AesGcm::library() {
  if (manager() != nullptr) return "intel-ipsec-mb";
  return absl::FailedPreconditionError(
      "encryption needs AES-NI, which this processor lacks; in a virtual machine, pass the host's "
      "CPU model through, or else build with -DRPC_WITH_IPSEC_MB=OFF");
}

AesGcm::AesGcm(const Key& key) : state_(std::make_unique_for_overwrite<State>()) {
  IMB_AES128_GCM_PRE(manager(), key.data(), &state_->key);
}

AesGcm::~AesGcm() { wipe(std::as_writable_bytes(std::span(state_.get(), 1))); }

void AesGcm::seal(const Nonce& nonce, Bytes associated, Bytes head, Bytes body, std::byte* output) {
  IMB_MGR* const functions = manager();
  const gcm_key_data* const key = &state_->key;
  unsigned char* const tag = as_chars(output) + head.size() + body.size();
  gcm_context_data context;
  if (body.empty()) {
    return IMB_AES128_GCM_ENC(functions, key, &context, as_chars(output), as_chars(head.data()),
                              head.size(), as_chars(nonce.data()), as_chars(associated.data()),
                              associated.size(), tag, kTagBytes);
  }
  // An update that ends inside an AES block costs as much as 500 more bytes, so the head is
  // extended to a block boundary with bytes of the body.
  constexpr std::size_t kBlockBytes = 16;
  const std::size_t filler = std::min(-head.size() % kBlockBytes, body.size());
  if (head.data() != output) copy_bytes(head, output);
  std::byte* const rest = copy_bytes(body.first(filler), output + head.size());
  IMB_AES128_GCM_INIT(functions, key, &context, as_chars(nonce.data()), as_chars(associated.data()),
                      associated.size());
  IMB_AES128_GCM_ENC_UPDATE(functions, key, &context, as_chars(output), as_chars(output),
                            rest - output);
  IMB_AES128_GCM_ENC_UPDATE(functions, key, &context, as_chars(rest),
                            as_chars(body.data() + filler), body.size() - filler);
  IMB_AES128_GCM_ENC_FINALIZE(functions, key, &context, tag, kTagBytes);
}

bool AesGcm::open(const Nonce& nonce, Bytes associated, Bytes sealed, std::byte* output) {
  gcm_context_data context;
  std::array<std::byte, kTagBytes> tag{};
  IMB_AES128_GCM_DEC(manager(), &state_->key, &context, as_chars(output), as_chars(sealed.data()),
                     sealed.size() - kTagBytes, as_chars(nonce.data()), as_chars(associated.data()),
                     associated.size(), as_chars(tag.data()), kTagBytes);
  return equal_in_constant_time(tag, sealed.last(kTagBytes));
}

}  // namespace rpc::detail
