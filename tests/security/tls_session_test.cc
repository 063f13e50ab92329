// Handshakes with a TLS peer that does what no endpoint of this library would.
#include "lib/security/tls_session.h"

#include "lib/security/tls_context.h"
#include "tests/support/catch.h"
#include "tests/support/credentials.h"

namespace rpc::test {
namespace {

using detail::TlsContext;
using detail::TlsSession;

detail::CredentialFile load_credential(const std::string& path) {
  detail::CredentialFile file("file", path, false, 1 << 16);
  REQUIRE_OK(file.read().status());
  return file;
}

TEST_CASE("a client that shows no certificate is refused") {
  const Certificate own = Certificate::authority("server");
  const CredentialDirectory files;
  const detail::CredentialFile certificate = load_credential(files.write("crt", own.pem()));
  const detail::CredentialFile key = load_credential(files.write("key", own.private_key_pem()));
  TlsSession server(must(TlsContext::with_certificate(certificate, key, certificate)),
                    TlsSession::Role::kServer, "");
  const auto anonymous = std::make_shared<TlsContext>();
  anonymous->ssl.reset(SSL_CTX_new(TLS_client_method()));
  TlsSession client(anonymous, TlsSession::Role::kClient, "server");

  REQUIRE(!must(client.handshake()));
  server.add_input(client.take_output());
  REQUIRE(!must(server.handshake()));
  client.add_input(server.take_output());
  REQUIRE(must(client.handshake()));
  server.add_input(client.take_output());
  CHECK_THAT(server.handshake().status().ToString(), has_text("did not return a certificate"));
}

}  // namespace
}  // namespace rpc::test
