// One version of an endpoint's credentials, in the form that OpenSSL uses.
#pragma once

#include <absl/status/statusor.h>
#include <openssl/ssl.h>

#include <memory>
#include <vector>

#include "lib/security/credential_file.h"
#include "lib/security/openssl.h"
#include "librpc/identity.h"

namespace rpc::detail {

/// OpenSSL treats a pre-shared key as a resumed session, and a server that verifies its peers
/// resumes only sessions that have its session id context.
inline constexpr std::array<unsigned char, 3> kSessionContext = {'r', 'p', 'c'};

struct TlsContext {
  struct SharedKey {
    Secret psk;
    /// The identity's name is the key's id, which the handshake sends in the clear.
    std::shared_ptr<const PeerIdentity> identity;
  };

  using Result = absl::StatusOr<std::shared_ptr<const TlsContext>>;

  static Result with_keys(const CredentialFile& key_file);
  static Result with_certificate(const CredentialFile& certificate_file,
                                 const CredentialFile& private_key_file,
                                 const CredentialFile& ca_file);

  OpenSslPtr<SSL_CTX, SSL_CTX_free> ssl;
  /// A client offers the first key. Empty when a certificate is used.
  std::vector<SharedKey> keys;
  /// Derived from the key material alone, so it is the same each time these files are loaded.
  Secret stable_secret;
};

}  // namespace rpc::detail
