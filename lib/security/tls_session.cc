#include "lib/security/tls_session.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <utility>

#include "lib/base/status.h"
#include "lib/security/tls_context.h"

namespace rpc::detail {
namespace {

std::string to_utf8(const ASN1_STRING* value) {
  unsigned char* bytes = nullptr;
  const int size = ASN1_STRING_to_UTF8(&bytes, value);
  std::string text(bytes, bytes + std::max(size, 0));
  OPENSSL_free(bytes);
  return text;
}

PeerIdentity identity_in(const X509* certificate) {
  PeerIdentity identity;
  const OpenSslPtr<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  for (int index = 0; index < sk_GENERAL_NAME_num(names.get()); ++index) {
    int type = 0;
    const auto* const value = static_cast<const ASN1_STRING*>(
        GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), index), &type));
    if (type == GEN_DNS) identity.dns_names.push_back(to_utf8(value));
    if (type == GEN_URI) identity.uris.push_back(to_utf8(value));
  }
  // Later assignments win, so the common name takes precedence over a DNS name, and that over a
  // URI.
  if (!identity.uris.empty()) identity.name = identity.uris.front();
  if (!identity.dns_names.empty()) identity.name = identity.dns_names.front();
  const X509_NAME* const subject = X509_get_subject_name(certificate);
  for (int index = 0; index < X509_NAME_entry_count(subject); ++index) {
    const X509_NAME_ENTRY* const entry = X509_NAME_get_entry(subject, index);
    if (OBJ_obj2nid(X509_NAME_ENTRY_get_object(entry)) == NID_commonName) {
      identity.name = to_utf8(X509_NAME_ENTRY_get_data(entry));
    }
  }
  ERR_clear_error();
  return identity;
}

}  // namespace

TlsSession::TlsSession(std::shared_ptr<const TlsContext> context, Role role,
                       std::string server_name)
    : context_(std::move(context)),
      server_name_(std::move(server_name)),
      ssl_(SSL_new(context_->ssl.get())) {
  BIO* const input = BIO_new(BIO_s_mem());
  BIO* const output = BIO_new(BIO_s_mem());
  require_openssl(ssl_ != nullptr && input != nullptr && output != nullptr);
  SSL_set_bio(ssl_, input, output);
  SSL_set_app_data(ssl_, this);
  role == Role::kClient ? SSL_set_connect_state(ssl_) : SSL_set_accept_state(ssl_);
  if (!context_->keys.empty()) {
    SSL_set_psk_use_session_callback(ssl_, offer_key);
    SSL_set_psk_find_session_callback(ssl_, find_key);
  }
}

TlsSession::~TlsSession() { SSL_free(ssl_); }

int TlsSession::offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** id,
                          std::size_t* id_size, SSL_SESSION** session) {
  auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
  *session = self.use_key(0);
  *id = as_chars(as_bytes(self.key_identity_->name).data());
  *id_size = self.key_identity_->name.size();
  return 1;
}

// If the id is unknown, the handshake continues and then fails for lack of a certificate.
int TlsSession::find_key(SSL* ssl, const unsigned char* id, std::size_t id_size,
                         SSL_SESSION** session) {
  auto& self = *static_cast<TlsSession*>(SSL_get_app_data(ssl));
  const std::string wanted(id, id + id_size);
  const auto& keys = self.context_->keys;
  const auto key = std::ranges::find(keys, wanted, [](auto& each) { return each.identity->name; });
  *session = key != keys.end() ? self.use_key(key - keys.begin()) : nullptr;
  return 1;
}

SSL_SESSION* TlsSession::use_key(std::size_t index) {
  constexpr std::array<unsigned char, 2> kAes128GcmSha256 = {0x13, 0x01};
  const TlsContext::SharedKey& key = context_->keys[index];
  key_identity_ = key.identity;
  SSL_SESSION* const session = SSL_SESSION_new();
  require_openssl(
      session != nullptr &&
      SSL_SESSION_set1_master_key(session, as_chars(key.psk.data()), key.psk.size()) == 1 &&
      SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl_, kAes128GcmSha256.data())) == 1 &&
      SSL_SESSION_set1_id_context(session, kSessionContext.data(), kSessionContext.size()) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1);
  return session;
}

void TlsSession::add_input(Bytes bytes) {
  const int size = static_cast<int>(bytes.size());
  require_openssl(size == 0 || BIO_write(SSL_get_rbio(ssl_), bytes.data(), size) == size);
}

std::vector<std::byte> TlsSession::take_output() {
  std::vector<std::byte> bytes(BIO_ctrl_pending(SSL_get_wbio(ssl_)));
  BIO_read(SSL_get_wbio(ssl_), bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

absl::StatusOr<bool> TlsSession::handshake() {
  if (SSL_in_before(ssl_) != 0 && SSL_is_server(ssl_) == 0 && context_->keys.empty()) {
    SSL_set_hostflags(ssl_, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    X509_VERIFY_PARAM* const checks = SSL_get0_param(ssl_);
    // OpenSSL takes an empty name for no check at all, and a leading dot for any subdomain.
    if (server_name_.empty() || server_name_.starts_with('.') ||
        server_name_.find('\0') != std::string::npos ||
        (X509_VERIFY_PARAM_set1_ip_asc(checks, server_name_.c_str()) != 1 &&
         X509_VERIFY_PARAM_set1_host(checks, server_name_.data(), server_name_.size()) != 1)) {
      ERR_clear_error();
      return make_status(Cause::kUnauthenticated,
                         concat("'", server_name_, "' is not a name; set server_name"));
    }
  }
  ERR_clear_error();
  return outcome_of(SSL_do_handshake(ssl_));
}

void TlsSession::write(Bytes message) {
  const int size = static_cast<int>(message.size());
  require_openssl(SSL_write(ssl_, message.data(), size) == size);
}

absl::StatusOr<bool> TlsSession::read(std::span<std::byte> message) {
  ERR_clear_error();
  const int result = SSL_read(ssl_, message.data(), static_cast<int>(message.size()));
  // A message is one record, so it never comes in parts.
  if (result > 0 && result != std::ssize(message)) {
    return make_status(Cause::kUnauthenticated, "it broke the protocol of the handshake");
  }
  return outcome_of(result);
}

absl::StatusOr<bool> TlsSession::outcome_of(int result) {
  if (result > 0) return true;
  if (SSL_get_error(ssl_, result) == SSL_ERROR_WANT_READ) return false;
  return make_status(Cause::kUnauthenticated, explain_failure());
}

std::string TlsSession::explain_failure() const {
  const int code = ERR_GET_REASON(ERR_peek_error());
  const std::string reason = take_openssl_error();
  const int alert = code - SSL_AD_REASON_OFFSET;
  if (!context_->keys.empty()) {
    if (key_identity_ == nullptr) return "it offered no key that is in this endpoint's key_file";
    if (alert == SSL_AD_HANDSHAKE_FAILURE) {
      return concat("its key_file lacks the first key of this endpoint's, whose id is ",
                    key_identity_->name);
    }
  } else if (const auto verdict = SSL_get_verify_result(ssl_); verdict != X509_V_OK) {
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
      return concat("its certificate is not for '", server_name_,
                    "'; connect by a name that it has, or set server_name");
    }
    return concat("its certificate does not pass against ca_file: ",
                  X509_verify_cert_error_string(verdict));
  } else if (alert == SSL_AD_UNKNOWN_CA ||
             (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN)) {
    return concat("it turned down this endpoint's certificate: ",
                  SSL_alert_desc_string_long(alert));
  }
  return concat("the TLS handshake failed: ", reason);
}

Secret TlsSession::export_secret(std::string_view label) const {
  Secret secret;
  require_openssl(SSL_export_keying_material(ssl_, as_chars(secret.data()), secret.size(),
                                             label.data(), label.size(), nullptr, 0, 0) == 1);
  return secret;
}

std::shared_ptr<const PeerIdentity> TlsSession::peer_identity() const {
  if (key_identity_ != nullptr) return key_identity_;
  return std::make_shared<PeerIdentity>(identity_in(SSL_get0_peer_certificate(ssl_)));
}

}  // namespace rpc::detail
