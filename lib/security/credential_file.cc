#include "lib/security/credential_file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sodium/utils.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace rpc::detail {

absl::Status CredentialFile::error(std::string_view problem, absl::StatusCode code) const {
  // A key that was given in place of its file's name must not reach a log.
  const bool looks_like_key = absl::StrContains(path_, "PRIVATE KEY") ||
                              (is_secret_ && path_.size() >= 2 * sizeof(Secret) &&
                               path_.find_first_of("/.") == std::string::npos);
  if (looks_like_key) return {code, concat(setting_, " must be the name of a file, and not a key")};
  return {code, concat(setting_, " ", path_, ": ", problem)};
}

absl::StatusOr<bool> CredentialFile::read() {
  const auto system_error = [this] {
    const int number = errno;
    return error(std::generic_category().message(number), absl::ErrnoToStatusCode(number));
  };
  // Opening a pipe would otherwise wait for a writer.
  const net::FileDescriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return system_error();
  if (!S_ISREG(status.st_mode)) return error("it is not a regular file");
  if (is_secret_ && (status.st_mode & S_IROTH) != 0) {
    return error("it is world-readable; run chmod o-rw on it", absl::StatusCode::kPermissionDenied);
  }
  if ((status.st_mode & S_IWOTH) != 0) {
    return error("it is world-writable; run chmod o-w on it", absl::StatusCode::kPermissionDenied);
  }
  if (static_cast<std::size_t>(status.st_size) > max_bytes_) {
    return error(concat("it is larger than the limit of ", max_bytes_ >> 10, " KiB"));
  }
  std::string text(status.st_size, '\0');
  const absl::Cleanup wipe_text = [&] { wipe(std::as_writable_bytes(std::span(text))); };
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  if (size < 0) return system_error();
  text.resize(size);
  if (text.find('\0') != std::string::npos) {
    return error("it is not UTF-8 text; if it is UTF-16 or DER, convert it");
  }
  text_.swap(text);
  return text_ != text;
}

absl::StatusOr<std::vector<Secret>> parse_keys(const CredentialFile& file) {
  constexpr std::string_view kAdvice = "; make one with `openssl rand -hex 32`";
  constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::vector<Secret> keys;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(to_absl(file.text()), '\n')) {
    ++number;
    for (const absl::string_view part : absl::StrSplit(line, '\r')) {
      const absl::string_view digits = absl::StripAsciiWhitespace(
          absl::StripPrefix(part.substr(0, part.find('#')), kByteOrderMark));
      if (digits.empty()) continue;
      Secret& key = keys.emplace_back();
      if (digits.size() != 2 * key.size() ||
          sodium_hex2bin(reinterpret_cast<unsigned char*>(key.data()), key.size(), digits.data(),
                         digits.size(), nullptr, nullptr, nullptr) != 0) {
        return file.error(concat("line ", number, " is not a key of 64 hex digits", kAdvice));
      }
    }
  }
  if (keys.empty()) return file.error(concat("it holds no key", kAdvice));
  return keys;
}

}  // namespace rpc::detail
