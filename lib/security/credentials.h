// An endpoint's key or certificate, kept up to date with its files.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "lib/base/log.h"
#include "lib/security/credential_file.h"

namespace rpc::detail {

struct TlsContext;

class Credentials {
 public:
  using Loaded = absl::StatusOr<std::unique_ptr<Credentials>>;

  static Loaded with_keys(std::string key_file);
  static Loaded with_certificate(std::string certificate_file, std::string private_key_file,
                                 std::string ca_file);

  /// Rereads the files. While they are unusable, as halfway through a renewal, returns the last
  /// good version.
  std::shared_ptr<const TlsContext> current(Time now);

  /// A secret that stays the same when the process restarts with the same files.
  const Secret& stable_secret() const;

 private:
  static Loaded load(std::unique_ptr<Credentials> credentials);
  absl::Status reload(Time now);

  /// Either the key file alone, or the certificate, private key and CA files in that order.
  std::vector<CredentialFile> files_;
  std::shared_ptr<const TlsContext> context_;
  /// When to parse the files even if they have not changed again.
  Time parse_at_ = Time::min();
  LogLimiter failure_log_;
};

}  // namespace rpc::detail
