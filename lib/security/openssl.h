// Helpers for the code that calls OpenSSL.
#pragma once

#include <openssl/err.h>

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace rpc::detail {

template <auto Free>
struct OpenSslDeleter {
  void operator()(auto* object) const { Free(object); }
};

template <typename T, auto Free>
using OpenSslPtr = std::unique_ptr<T, OpenSslDeleter<Free>>;

inline const unsigned char* as_chars(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}
inline unsigned char* as_chars(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }

/// Returns the first reason in this thread's OpenSSL error queue. Clears the queue, because the
/// application may use OpenSSL too.
inline std::string take_openssl_error() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

/// Aborts on failure. It is for calls that can only run out of memory once a TlsContext exists,
/// where continuing could mean using an all-zero key.
inline void require_openssl(bool has_succeeded) {
  if (has_succeeded) return;
  log(LogLevel::kError, concat("OpenSSL failed: ", take_openssl_error()));
  std::abort();
}

}  // namespace rpc::detail
