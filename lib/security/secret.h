// Keys, and the derivation of one from another.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "librpc/types.h"

namespace rpc::detail {

/// Zeroes memory in a way that the compiler cannot optimize away.
void wipe(std::span<std::byte> bytes);

/// The running time does not depend on where the inputs differ.
bool equal_in_constant_time(Bytes first, Bytes second);

/// Bytes that are wiped on destruction.
template <std::size_t Size>
struct SecretBytes : std::array<std::byte, Size> {
  SecretBytes() : std::array<std::byte, Size>{} {}
  SecretBytes(const SecretBytes&) = default;
  SecretBytes& operator=(const SecretBytes&) = default;
  ~SecretBytes() { wipe(*this); }
};

using Secret = SecretBytes<32>;

Secret sha256(Bytes input);

/// HKDF-Expand-Label with SHA-256 (RFC 8446, section 7.1).
void expand_label(const Secret& secret, std::string_view label, Bytes context,
                  std::span<std::byte> output);

template <typename Output>
Output derive(const Secret& secret, std::string_view label, Bytes context = {}) {
  Output output;
  expand_label(secret, label, context, output);
  return output;
}

}  // namespace rpc::detail
