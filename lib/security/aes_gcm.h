// AES-128-GCM. The build chooses the library: intel-ipsec-mb where it exists, since it starts on a
// short packet several times sooner, and otherwise OpenSSL.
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

  /// Writes `head` and `body` encrypted, and then the tag. `output` may be where `head` is.
  void seal(const Nonce& nonce, Bytes associated, Bytes head, Bytes body, std::byte* output);

  /// `sealed` ends with the tag. `output` may be where it is. If this returns false, what it wrote
  /// must not be read.
  [[nodiscard]] bool open(const Nonce& nonce, Bytes associated, Bytes sealed, std::byte* output);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace rpc::detail
