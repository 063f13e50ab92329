// The keys of `key_file`, with which launchers prove to each other that they belong to one run.
#pragma once

#include <fmt/ranges.h>
#include <sodium.h>
#include <sys/stat.h>

#include <array>

#include "benchmarks/rpc-bench/config/text_file.h"
#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {

/// 32 random bytes, in hex.
inline std::string random_hex() {
  if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
  std::array<unsigned char, 32> bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

class JoinKeys {
 public:
  /// Holds no keys if `path` is empty. Throws `BadUsage`.
  explicit JoinKeys(const std::string& path) {
    if (path.empty()) return;
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IROTH | S_IWOTH)) != 0) {
      throw BadUsage("--key_file {} is world-readable or world-writable; run chmod o-rw on it",
                     path);
    }
    if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
    read_lines(path, read_text_file(path), [this](const Words& words) {
      const std::string digits = words.front().substr(0, words.front().find('#'));
      Bytes32 key{};
      if (digits.size() != 2 * key.size() ||
          sodium_hex2bin(key.data(), key.size(), digits.data(), digits.size(), nullptr, nullptr,
                         nullptr) != 0) {
        throw BadUsage("this is not a key of 64 hex digits");
      }
      // The library uses the same key for the calls, so joining uses a subkey derived from it.
      crypto_kdf_derive_from_key(keys_.emplace_back().data(), key.size(), 0, "rpcbench",
                                 key.data());
    });
    if (keys_.empty()) throw BadUsage("{} holds no key", path);
  }

  /// A MAC of `statement` under each key, since two hosts may share only one during a rotation.
  std::vector<std::string> prove(std::string_view statement) const {
    std::vector<std::string> proofs;
    for (const Bytes32& key : keys_) {
      Bytes32 mac{};
      crypto_auth(mac.data(), reinterpret_cast<const unsigned char*>(statement.data()),
                  statement.size(), key.data());
      proofs.push_back(fmt::format("{:02x}", fmt::join(mac, "")));
    }
    return proofs;
  }

  /// Whether one of `proofs` was made with one of the keys, or neither side has any.
  bool accepts(std::string_view statement, const std::vector<std::string>& proofs) const {
    for (const std::string& own : prove(statement)) {
      for (const std::string& proof : proofs) {
        if (proof.size() == own.size() &&
            sodium_memcmp(proof.data(), own.data(), own.size()) == 0) {
          return true;
        }
      }
    }
    return keys_.empty() && proofs.empty();
  }

 private:
  using Bytes32 = std::array<unsigned char, 32>;

  std::vector<Bytes32> keys_;
};

}  // namespace rpc::bench
