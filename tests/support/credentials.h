// Makes key files and certificates for tests.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "librpc/settings.h"

struct evp_pkey_st;
struct x509_st;

namespace rpc::test {

/// The text of a key, which is the same for the same `digit`.
inline std::string key_text(char digit) { return std::string(64, digit).append("\n"); }

struct CertificateSpec {
  std::string common_name = {};
  /// As in OpenSSL's configuration: "DNS:a.test,IP:10.0.0.1".
  std::string alternative_names = {};
  bool is_authority = false;
  /// From now.
  std::chrono::hours valid_from{-1};
  std::chrono::hours valid_until{24};
};

/// Its key is Ed25519, whose signatures have one length, so a simulation with it replays exactly.
class Certificate {
 public:
  /// With no issuer, it signs itself.
  explicit Certificate(const CertificateSpec& spec, const Certificate* issuer = nullptr);

  static Certificate authority(std::string name) {
    return Certificate({.common_name = std::move(name), .is_authority = true});
  }

  std::string pem() const;
  /// Encrypted, if there is a passphrase.
  std::string private_key_pem(std::string_view passphrase = {}) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
  std::shared_ptr<x509_st> certificate_;
};

/// A directory that is removed with its files.
class CredentialDirectory {
 public:
  CredentialDirectory();
  CredentialDirectory(const CredentialDirectory&) = delete;
  CredentialDirectory& operator=(const CredentialDirectory&) = delete;
  ~CredentialDirectory();

  /// Makes or replaces a file that only its owner can read, and returns its path.
  std::string write(std::string_view name, std::string_view text) const;

  /// Each writes the files of the endpoint called `name`, and returns its settings.
  SettingTexts with_keys(const std::string& name, std::string_view keys) const;
  SettingTexts with_certificate(const std::string& name, const Certificate& own,
                                std::string_view authorities, std::string_view chain = {}) const;

 private:
  std::filesystem::path path_;
};

/// Settings with which any endpoints can talk to each other under `security`: "auto", "psk" or
/// "certificate". Their files last as long as the process.
SettingTexts shared_credentials(std::string_view security);

}  // namespace rpc::test
