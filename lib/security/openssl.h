// What the users of OpenSSL share.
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

/// The first reason in this thread's queue of errors. The queue is emptied, because the application
/// may use OpenSSL too.
inline std::string take_openssl_error() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

/// For calls that, once a TlsContext has been made, fail only if memory has run out. To go on
/// could mean using a key of zeros.
inline void require_openssl(bool has_succeeded) {
  if (has_succeeded) return;
  log(LogLevel::kError, concat("OpenSSL failed: ", take_openssl_error()));
  std::abort();
}

}  // namespace rpc::detail
