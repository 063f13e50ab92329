// Reads the files that hold keys and certificates.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lib/security/secret.h"

namespace rpc::detail {

/// Errors never quote the file's contents, which may be secret.
class CredentialFile {
 public:
  /// `setting` names the file in errors. The file must not be world-writable, nor world-readable if
  /// `is_secret`.
  CredentialFile(std::string_view setting, std::string path, bool is_secret, std::size_t max_bytes)
      : setting_(setting), path_(std::move(path)), is_secret_(is_secret), max_bytes_(max_bytes) {}
  CredentialFile(CredentialFile&&) = default;
  ~CredentialFile() { wipe(std::as_writable_bytes(std::span(text_))); }

  /// Reads the file, and returns whether its contents changed since the last read.
  absl::StatusOr<bool> read();

  std::string_view text() const { return text_; }

  absl::Status error(std::string_view problem,
                     absl::StatusCode code = absl::StatusCode::kInvalidArgument) const;

 private:
  std::string_view setting_;
  std::string path_;
  bool is_secret_;
  std::size_t max_bytes_;
  std::string text_;
};

/// Parses a `key_file`. On success there is at least one key.
absl::StatusOr<std::vector<Secret>> parse_keys(const CredentialFile& file);

}  // namespace rpc::detail
