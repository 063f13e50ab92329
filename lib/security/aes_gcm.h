// AES-128-GCM. The build uses intel-ipsec-mb where available, since its per-packet overhead is
// several times lower, and otherwise OpenSSL.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "lib/security/secret.h"

namespace rpc::detail {

class AesGcm {
 public:
  using Key = SecretBytes<16>;
  using Nonce = std::array<std::byte, 12>;
  static constexpr std::size_t kTagBytes = 16;

  /// The library's name, or why it cannot run on this processor.
  static absl::StatusOr<std::string_view> library();

  explicit AesGcm(const Key& key);
  ~AesGcm();

  /// Encrypts `head` and `body` into `output`, and appends the tag. `output` may be `head.data()`.
  void seal(const Nonce& nonce, Bytes associated, Bytes head, Bytes body, std::byte* output);

  /// Decrypts `sealed`, which ends with the tag. `output` may be `sealed.data()`, and must not be
  /// read if authentication fails.
  [[nodiscard]] bool open(const Nonce& nonce, Bytes associated, Bytes sealed, std::byte* output);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rpc::detail
