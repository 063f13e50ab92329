#include "lib/security/credentials.h"

#include <utility>

#include "lib/base/text.h"
#include "lib/security/tls_context.h"

namespace rpc::detail {
namespace {

constexpr std::size_t kMaxOwnFileBytes = 64 << 10;
constexpr std::size_t kMaxCaFileBytes = 1 << 20;

}  // namespace

Credentials::Loaded Credentials::with_keys(std::string key_file) {
  auto credentials = std::make_unique<Credentials>();
  credentials->files_.emplace_back("key_file", std::move(key_file), /*is_secret=*/true,
                                   kMaxOwnFileBytes);
  return load(std::move(credentials));
}

Credentials::Loaded Credentials::with_certificate(std::string certificate_file,
                                                  std::string private_key_file,
                                                  std::string ca_file) {
  auto credentials = std::make_unique<Credentials>();
  std::vector<CredentialFile>& files = credentials->files_;
  files.emplace_back("certificate_file", std::move(certificate_file), /*is_secret=*/false,
                     kMaxOwnFileBytes);
  files.emplace_back("private_key_file", std::move(private_key_file), /*is_secret=*/true,
                     kMaxOwnFileBytes);
  files.emplace_back("ca_file", std::move(ca_file), /*is_secret=*/false, kMaxCaFileBytes);
  return load(std::move(credentials));
}

Credentials::Loaded Credentials::load(std::unique_ptr<Credentials> credentials) {
  if (absl::Status status = credentials->reload(Time()); !status.ok()) return status;
  return credentials;
}

std::shared_ptr<const TlsContext> Credentials::current(Time now) {
  if (const absl::Status status = reload(now); !status.ok() && failure_log_.allow(now)) {
    log(LogLevel::kWarning,
        concat("still using the credentials that were loaded before: ", status.message()));
  }
  return context_;
}

const Secret& Credentials::stable_secret() const { return context_->stable_secret; }

// The contents are compared, because a file's timestamp is too coarse to show every change.
absl::Status Credentials::reload(Time now) {
  for (CredentialFile& file : files_) {
    const absl::StatusOr<bool> has_changed = file.read();
    if (!has_changed.ok()) return has_changed.status();
    if (*has_changed) parse_at_ = Time::min();
  }
  if (now < parse_at_) return absl::OkStatus();
  TlsContext::Result context = files_.size() == 1
                                   ? TlsContext::with_keys(files_[0])
                                   : TlsContext::with_certificate(files_[0], files_[1], files_[2]);
  // A failure is retried, since a certificate may become valid without its file changing.
  parse_at_ = context.ok() ? kNever : now + std::chrono::seconds(1);
  if (!context.ok()) return context.status();
  context_ = *std::move(context);
  return absl::OkStatus();
}

}  // namespace rpc::detail
