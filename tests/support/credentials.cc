#include "tests/support/credentials.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace rpc::test {
namespace {

void require(bool has_succeeded) {
  if (!has_succeeded) throw std::runtime_error("cannot make a test's credentials");
}

void add_extension(X509* certificate, int id, const std::string& value) {
  X509_EXTENSION* const extension = X509V3_EXT_conf_nid(nullptr, nullptr, id, value.c_str());
  require(extension != nullptr && X509_add_ext(certificate, extension, -1) == 1);
  X509_EXTENSION_free(extension);
}

template <typename Write>
std::string to_pem(Write write) {
  const std::shared_ptr<BIO> output(BIO_new(BIO_s_mem()), BIO_free);
  require(write(output.get()) == 1);
  char* text = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(output.get(), &text));
  return {text, size};
}

}  // namespace

Certificate::Certificate(const CertificateSpec& spec, const Certificate* issuer)
    : key_(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free),
      certificate_(X509_new(), X509_free) {
  if (issuer == nullptr) issuer = this;
  X509* const made = certificate_.get();
  X509_set_version(made, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(made), 1);
  X509_gmtime_adj(X509_getm_notBefore(made), std::chrono::seconds(spec.valid_from).count());
  X509_gmtime_adj(X509_getm_notAfter(made), std::chrono::seconds(spec.valid_until).count());
  X509_NAME* const subject = X509_NAME_new();
  const auto add_to_subject = [subject](const char* field, const std::string& value) {
    X509_NAME_add_entry_by_txt(subject, field, MBSTRING_UTF8,
                               reinterpret_cast<const unsigned char*>(value.c_str()), -1, -1, 0);
  };
  add_to_subject("O", "librpc tests");
  if (!spec.common_name.empty()) add_to_subject("CN", spec.common_name);
  X509_set_subject_name(made, subject);
  X509_NAME_free(subject);
  X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate_.get()));
  X509_set_pubkey(made, key_.get());
  if (spec.is_authority) add_extension(made, NID_basic_constraints, "critical,CA:TRUE");
  if (!spec.alternative_names.empty()) {
    add_extension(made, NID_subject_alt_name, spec.alternative_names);
  }
  require(X509_sign(made, issuer->key_.get(), nullptr) > 0);
}

std::string Certificate::pem() const {
  return to_pem([this](BIO* output) { return PEM_write_bio_X509(output, certificate_.get()); });
}

std::string Certificate::private_key_pem(std::string_view passphrase) const {
  return to_pem([&](BIO* output) {
    return PEM_write_bio_PrivateKey(output, key_.get(),
                                    passphrase.empty() ? nullptr : EVP_aes_128_cbc(),
                                    reinterpret_cast<const unsigned char*>(passphrase.data()),
                                    static_cast<int>(passphrase.size()), nullptr, nullptr);
  });
}

CredentialDirectory::CredentialDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "librpc-credentials-XXXXXX";
  require(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

CredentialDirectory::~CredentialDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string CredentialDirectory::write(std::string_view name, std::string_view text) const {
  const std::filesystem::path path = path_ / name;
  std::ofstream(path, std::ios::binary) << text;
  permissions(path, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  return path;
}

SettingTexts CredentialDirectory::with_keys(const std::string& name, std::string_view keys) const {
  return {{"key_file", write(name + ".key", keys)}};
}

SettingTexts CredentialDirectory::with_certificate(const std::string& name, const Certificate& own,
                                                   std::string_view authorities,
                                                   std::string_view chain) const {
  return {{"certificate_file", write(name + ".crt", own.pem().append(chain))},
          {"private_key_file", write(name + ".key", own.private_key_pem())},
          {"ca_file", write(name + ".ca", authorities)}};
}

SettingTexts shared_credentials(std::string_view security) {
  static const CredentialDirectory kDirectory;
  static const SettingTexts kKey = kDirectory.with_keys("psk", key_text('a'));
  static const SettingTexts kCertificate = [] {
    const Certificate authority = Certificate::authority("root");
    SettingTexts settings = kDirectory.with_certificate(
        "node", Certificate({.common_name = "node", .alternative_names = "DNS:node"}, &authority),
        authority.pem());
    settings["server_name"] = "node";
    return settings;
  }();
  if (security == "psk") return kKey;
  return security == "certificate" ? kCertificate : SettingTexts();
}

}  // namespace rpc::test
