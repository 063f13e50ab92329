#include "lib/endpoint/security_setup.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <fstream>
#include <utility>

#include "lib/base/text.h"
#include "lib/security/aes_gcm.h"
#include "lib/security/credentials.h"
#include "lib/settings/core_settings.h"

namespace rpc::detail {
namespace {

absl::StatusOr<wire::Security> choose_mode(std::string_view named, bool has_key,
                                           bool has_certificate) {
  if (named == "psk") return wire::Security::kPsk;
  if (named == "certificate") return wire::Security::kCertificate;
  if (named == "none" && (has_key || has_certificate)) {
    return absl::InvalidArgumentError(
        "security is none, but credentials are given too; remove one or the other");
  }
  if (has_key && has_certificate) {
    return absl::InvalidArgumentError(
        "both key_file and a certificate's files are given; set security to psk or certificate");
  }
  if (has_key) return wire::Security::kPsk;
  return has_certificate ? wire::Security::kCertificate : wire::Security::kNone;
}

Credentials::Loaded load_credentials(wire::Security mode, Settings& settings) {
  const auto needed =
      mode == wire::Security::kPsk
          ? std::vector{setting::kKeyFile}
          : std::vector{setting::kCertificateFile, setting::kPrivateKeyFile, setting::kCaFile};
  std::vector<std::string> paths;
  for (const SettingSpec& spec : needed) {
    if (paths.emplace_back(settings.text(spec)).empty()) {
      return absl::InvalidArgumentError(
          concat("security=", to_string(mode), " needs ", spec.name, ", which names no file"));
    }
  }
  return mode == wire::Security::kPsk ? Credentials::with_keys(paths[0])
                                      : Credentials::with_certificate(paths[0], paths[1], paths[2]);
}

// Returns a string that differs between any two running endpoints, and stays the same when an
// endpoint restarts at the same address. Without /proc it is random, and peers then notice a
// restart only by their timeouts.
std::string location_of(const TransportInfo& transport) {
  std::string boot_id;
  struct stat network_namespace{};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id) ||
      stat("/proc/thread-self/ns/net", &network_namespace) != 0) {
    boot_id.resize(sizeof(Secret));
    getentropy(boot_id.data(), boot_id.size());
  }
  return concat(boot_id, " ", network_namespace.st_ino, " ", transport.name, " ",
                transport.address);
}

}  // namespace

absl::StatusOr<SecurityPolicy> make_security_policy(Settings& settings,
                                                    const TransportInfo& transport) {
  const std::string named = settings.text(setting::kSecurity);
  // An empty file name counts as given, so that a program that failed to find its key does not fall
  // back to plaintext.
  const absl::StatusOr<wire::Security> mode = choose_mode(
      named, settings.is_given(setting::kKeyFile),
      settings.is_given(setting::kCertificateFile) || settings.is_given(setting::kPrivateKeyFile) ||
          settings.is_given(setting::kCaFile));
  if (!mode.ok()) return mode.status();
  if (*mode == wire::Security::kNone) return SecurityPolicy{.allows_other_hosts = named == "none"};
  if (const auto library = AesGcm::library(); !library.ok()) return library.status();
  Credentials::Loaded credentials = load_credentials(*mode, settings);
  if (!credentials.ok()) return credentials.status();
  const auto reset_key = derive<SecretBytes<16>>((*credentials)->stable_secret(), "librpc reset",
                                                 sha256(as_bytes(location_of(transport))));
  return SecurityPolicy{.mode = *mode,
                        .allows_other_hosts = true,
                        .credentials = *std::move(credentials),
                        .reset_key = reset_key};
}

std::string server_name_in(std::string_view address) {
  absl::string_view host = absl::StripAsciiWhitespace(to_absl(address));
  host = host.substr(0, host.rfind(':'));
  // An IPv6 address has brackets, and may name an interface.
  if (absl::ConsumePrefix(&host, "[")) host = host.substr(0, host.find_first_of("%]"));
  return std::string(absl::StripSuffix(host, "."));
}

}  // namespace rpc::detail
