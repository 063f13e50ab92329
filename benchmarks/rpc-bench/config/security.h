// The security mode of a run, and the keys that rpc-bench itself handles.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/config/config.h"

namespace rpc::bench {

/// Infers the mode from the credentials unless it was given, and generates a key if `psk` has none.
/// Only children can read such a key, so this throws `BadUsage` unless `starts_every_process`.
void choose_security(Config& config, bool starts_every_process);

/// 32 random bytes, in hex.
std::string random_hex();

/// The keys of `key_file`, with which launchers prove to each other that they belong to one run.
class JoinKeys {
 public:
  /// Holds no keys if `path` is empty. Throws `BadUsage`.
  explicit JoinKeys(const std::string& path);

  /// A MAC of `statement` under each key, since two hosts may share only one during a rotation.
  std::vector<std::string> prove(std::string_view statement) const;

  /// Whether one of `proofs` was made with one of the keys, or neither side has any.
  bool accepts(std::string_view statement, const std::vector<std::string>& proofs) const;

 private:
  std::vector<std::array<unsigned char, 32>> keys_;
};

}  // namespace rpc::bench
