#include "lib/security/tls_context.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <openssl/pem.h>

#include <ctime>
#include <utility>

namespace rpc::detail {
namespace {

using Bio = OpenSslPtr<BIO, BIO_free>;
using Certificate = OpenSslPtr<X509, X509_free>;

/// Limits the chains that are sent and accepted, since OpenSSL parses a peer's whole chain before
/// verifying it.
constexpr int kMaxChainBytes = 8 << 10;

absl::StatusOr<std::shared_ptr<TlsContext>> make_context() {
  // Otherwise OpenSSL frees its state at exit, before a global endpoint is destroyed.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  auto context = std::make_shared<TlsContext>();
  context->ssl.reset(SSL_CTX_new(TLS_method()));
  SSL_CTX* const ssl = context->ssl.get();
  // The key exchange group is fixed, like the cipher. A host's default may be P-384, which would
  // block the event loop for milliseconds.
  if (ssl == nullptr || SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(ssl, "TLS_AES_128_GCM_SHA256") != 1 ||
      SSL_CTX_set1_groups_list(ssl, "X25519:P-256:P-384:P-521") != 1) {
    return absl::FailedPreconditionError(
        concat("OpenSSL cannot offer TLS 1.3 with AES-128-GCM and X25519 (", take_openssl_error(),
               "); check openssl.cnf"));
  }
  SSL_CTX_set_max_cert_list(ssl, kMaxChainBytes);
  // Every handshake has a fresh Diffie-Hellman exchange, and none is resumed.
  SSL_CTX_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_num_tickets(ssl, 0);
  SSL_CTX_set_session_id_context(ssl, kSessionContext.data(), kSessionContext.size());
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(ssl, SSL_MODE_NO_AUTO_CHAIN);
  // With pre-shared keys no CA is trusted, so this rejects any peer that offers a certificate.
  SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return context;
}

Bio reader_of(const CredentialFile& file) {
  Bio reader(BIO_new_mem_buf(file.text().data(), static_cast<int>(file.text().size())));
  require_openssl(reader != nullptr);
  return reader;
}

// OpenSSL would otherwise prompt for a passphrase on the terminal.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*writes*/, void* /*data*/) { return -1; }

absl::StatusOr<std::vector<Certificate>> parse_certificates(const CredentialFile& file) {
  const Bio reader = reader_of(file);
  std::vector<Certificate> certificates;
  ERR_clear_error();
  while (X509* const next = PEM_read_bio_X509(reader.get(), nullptr, refuse_passphrase, nullptr)) {
    certificates.emplace_back(next);
  }
  const bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string reason = take_openssl_error();
  if (!is_at_end) {
    return file.error(
        concat("certificate ", certificates.size() + 1, " is damaged (", reason, ")"));
  }
  if (certificates.empty()) return file.error("it holds no certificate in PEM form");
  return certificates;
}

std::string to_text(const ASN1_TIME* time) {
  const Bio writer(BIO_new(BIO_s_mem()));
  require_openssl(writer != nullptr);
  ASN1_TIME_print_ex(writer.get(), time, ASN1_DTFLGS_ISO8601);
  char* text = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(writer.get(), &text));
  return {text, size};
}

absl::Status check_dates(const CredentialFile& file, const Certificate& certificate) {
  const ASN1_TIME* const start = X509_get0_notBefore(certificate.get());
  const ASN1_TIME* const end = X509_get0_notAfter(certificate.get());
  const std::time_t now = std::time(nullptr);
  if (ASN1_TIME_cmp_time_t(end, now) <= 0) {
    return file.error(concat("its certificate expired at ", to_text(end)));
  }
  if (ASN1_TIME_cmp_time_t(start, now) > 0) {
    return file.error(
        concat("its certificate is not valid until ", to_text(start), "; check this host's clock"));
  }
  return absl::OkStatus();
}

absl::Status use_chain(SSL_CTX* ssl, const CredentialFile& file) {
  const auto chain = parse_certificates(file);
  if (!chain.ok()) return chain.status();
  if (absl::Status status = check_dates(file, chain->front()); !status.ok()) return status;
  // The TLS Certificate message has four bytes of overhead, and five more for each certificate.
  int bytes = 4;
  for (const Certificate& certificate : *chain) bytes += 5 + i2d_X509(certificate.get(), nullptr);
  if (bytes > kMaxChainBytes) {
    return file.error(
        concat("its chain takes ", bytes, " bytes, and a peer accepts ", kMaxChainBytes));
  }
  bool is_usable = SSL_CTX_use_certificate(ssl, chain->front().get()) == 1;
  for (const Certificate& issuer : std::span(*chain).subspan(1)) {
    is_usable = is_usable && SSL_CTX_add1_chain_cert(ssl, issuer.get()) == 1;
  }
  return is_usable ? absl::OkStatus() : file.error(take_openssl_error());
}

absl::Status use_private_key(TlsContext& context, const CredentialFile& file) {
  const OpenSslPtr<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(reader_of(file).get(), nullptr, refuse_passphrase, nullptr));
  const bool matches =
      key != nullptr &&
      X509_check_private_key(SSL_CTX_get0_certificate(context.ssl.get()), key.get()) == 1 &&
      SSL_CTX_use_PrivateKey(context.ssl.get(), key.get()) == 1;
  ERR_clear_error();
  if (key == nullptr) {
    return file.error(absl::StrContains(to_absl(file.text()), "ENCRYPTED")
                          ? "it needs a passphrase; remove that with `openssl pkey`"
                          : "it holds no private key in PEM form");
  }
  if (!matches) return file.error("it does not match the first certificate in certificate_file");
  context.stable_secret = sha256(as_bytes(file.text()));
  return absl::OkStatus();
}

absl::Status trust_authorities(SSL_CTX* ssl, const CredentialFile& file) {
  const auto authorities = parse_certificates(file);
  if (!authorities.ok()) return authorities.status();
  X509_STORE* const store = SSL_CTX_get_cert_store(ssl);
  // Every certificate in the file is a trust anchor, even if it is not a root.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  // Bundles often keep expired CAs, so it is an error only if none is currently valid.
  absl::Status status = check_dates(file, authorities->front());
  for (const Certificate& authority : *authorities) {
    require_openssl(X509_STORE_add_cert(store, authority.get()) == 1);
    if (check_dates(file, authority).ok()) status = absl::OkStatus();
  }
  return status;
}

}  // namespace

TlsContext::Result TlsContext::with_keys(const CredentialFile& key_file) {
  const auto keys = parse_keys(key_file);
  if (!keys.ok()) return keys.status();
  const auto made = make_context();
  if (!made.ok()) return made.status();
  const std::shared_ptr<TlsContext>& context = *made;
  for (const Secret& key : *keys) {
    const auto id = derive<SecretBytes<8>>(key, "librpc key id");
    const PeerIdentity identity{.name = absl::BytesToHexString(to_absl(as_text(id)))};
    context->keys.push_back({.psk = derive<Secret>(key, "librpc psk"),
                             .identity = std::make_shared<PeerIdentity>(identity)});
  }
  context->stable_secret = keys->front();
  return context;
}

TlsContext::Result TlsContext::with_certificate(const CredentialFile& certificate_file,
                                                const CredentialFile& private_key_file,
                                                const CredentialFile& ca_file) {
  const auto made = make_context();
  if (!made.ok()) return made.status();
  const std::shared_ptr<TlsContext>& context = *made;
  absl::Status status = use_chain(context->ssl.get(), certificate_file);
  if (status.ok()) status = use_private_key(*context, private_key_file);
  if (status.ok()) status = trust_authorities(context->ssl.get(), ca_file);
  if (!status.ok()) return status;
  return context;
}

}  // namespace rpc::detail
