#include "benchmarks/rpc-bench/config/security.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sodium.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "benchmarks/common/checked.h"
#include "benchmarks/rpc-bench/config/text_file.h"

namespace rpc::bench {
namespace {

using Bytes32 = std::array<unsigned char, 32>;

void start_sodium() {
  if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
}

std::string hex_of(const Bytes32& bytes) {
  std::array<char, 2 * sizeof(Bytes32) + 1> text{};
  return sodium_bin2hex(text.data(), text.size(), bytes.data(), bytes.size());
}

// The key is in an anonymous file, so it disappears with the last process, even after a crash.
// Children inherit the descriptor, so its number must be above those that they get for other uses.
std::string make_key_file() {
  constexpr int kLowestDescriptor = 10;
  constexpr const char* kError = "cannot make a key";
  const std::string key = random_hex();
  const int file = checked(memfd_create("rpc-bench-key", MFD_CLOEXEC), kError);
  const absl::Cleanup close_file = [file] { close(file); };
  checked(fchmod(file, S_IRUSR), kError);
  checked(write(file, key.data(), key.size()), kError);
  return fmt::format("/proc/self/fd/{}", checked(fcntl(file, F_DUPFD, kLowestDescriptor), kError));
}

}  // namespace

void choose_security(Config& config, bool starts_every_process) {
  const bool has_key = config.is_given("key_file");
  const bool has_certificate = config.is_given("certificate_file") ||
                               config.is_given("private_key_file") || config.is_given("ca_file");
  if (has_key && has_certificate && !config.is_given("security")) {
    throw BadUsage("with both --key_file and a certificate's files, --security must choose");
  }
  config.choose("security",
                std::string(has_key ? "psk" : (has_certificate ? "certificate" : "none")));
  if (config.text("security") != "psk" || has_key) return;
  if (!starts_every_process) {
    throw BadUsage(
        "--security psk needs --key_file under --process_id or MPI; make one with `(umask 077; "
        "openssl rand -hex 32 > FILE)`, and give every process a copy");
  }
  static const std::string key_file = make_key_file();
  config.choose("key_file", key_file);
}

std::string random_hex() {
  start_sodium();
  Bytes32 bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  return hex_of(bytes);
}

JoinKeys::JoinKeys(const std::string& path) {
  if (path.empty()) return;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IROTH | S_IWOTH)) != 0) {
    throw BadUsage("--key_file {} is world-readable or world-writable; run chmod o-rw on it", path);
  }
  start_sodium();
  read_lines(path, read_text_file(path), [this](const Words& words) {
    const std::string digits = words.front().substr(0, words.front().find('#'));
    Bytes32 key{};
    if (digits.size() != 2 * key.size() ||
        sodium_hex2bin(key.data(), key.size(), digits.data(), digits.size(), nullptr, nullptr,
                       nullptr) != 0) {
      throw BadUsage("this is not a key of 64 hex digits");
    }
    // The library uses the same key for the calls, so joining uses a subkey derived from it.
    crypto_kdf_derive_from_key(keys_.emplace_back().data(), key.size(), 0, "rpcbench", key.data());
  });
  if (keys_.empty()) throw BadUsage("{} holds no key", path);
}

std::vector<std::string> JoinKeys::prove(std::string_view statement) const {
  std::vector<std::string> proofs;
  for (const Bytes32& key : keys_) {
    Bytes32 mac{};
    crypto_auth(mac.data(), reinterpret_cast<const unsigned char*>(statement.data()),
                statement.size(), key.data());
    proofs.push_back(hex_of(mac));
  }
  return proofs;
}

bool JoinKeys::accepts(std::string_view statement, const std::vector<std::string>& proofs) const {
  for (const std::string& own : prove(statement)) {
    for (const std::string& proof : proofs) {
      if (proof.size() == own.size() && sodium_memcmp(proof.data(), own.data(), own.size()) == 0) {
        return true;
      }
    }
  }
  return keys_.empty() && proofs.empty();
}

}  // namespace rpc::bench
