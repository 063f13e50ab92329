// Makes the statuses that `cause_of` reads.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "librpc/body.h"
#include "librpc/metadata.h"
#include "librpc/status.h"

namespace rpc::detail {

/// The type URL of the payload that holds a status's cause.
inline constexpr absl::string_view kCausePayload = "librpc/cause";

absl::StatusCode code_of(Cause cause);

absl::Status make_status(Cause cause, absl::StatusCode code, std::string_view message);

inline absl::Status make_status(Cause cause, std::string_view message) {
  return make_status(cause, code_of(cause), message);
}

/// Copies an application's status and its payloads, and sets the cause. OK becomes UNKNOWN.
absl::Status with_cause(Cause cause, const absl::Status& status);

/// "method 7", or with a name, "method 7 (Get)".
std::string describe_method(const MethodInfo& method);
/// Formats the error message of one call, as "peer, method 7: reason".
std::string call_message(std::string_view peer, const MethodInfo& method, std::string_view reason);
/// Returns `status` with its message formatted by `call_message`.
absl::Status with_call_message(const absl::Status& status, std::string_view peer,
                               const MethodInfo& method);

/// `what` is "request", "response" or "buffer".
absl::Status too_large(std::string_view what, std::size_t size, std::size_t limit);

constexpr std::size_t max_metadata_bytes(std::size_t max_message_bytes) {
  return std::min(Metadata::kMaxBytes, max_message_bytes);
}
constexpr std::size_t max_header_bytes(std::size_t max_message_bytes) {
  return std::min(kMaxHeaderBytes, max_message_bytes);
}

struct MessageSizes {
  constexpr bool fit(std::size_t max_message_bytes) const {
    return payload <= (body != 0 ? max_header_bytes(max_message_bytes) : max_message_bytes) &&
           metadata <= max_metadata_bytes(max_message_bytes) && body <= max_message_bytes;
  }

  std::size_t payload = 0;
  std::size_t metadata = 0;
  std::size_t body = 0;
};

/// OK unless a part of a message is too large.
absl::Status check_size(std::string_view what, MessageSizes sizes, std::size_t max_message_bytes);

/// These three are common under overload, so each is built once. The calling side adds the peer and
/// the method to the message.
const absl::Status& deadline_exceeded();
const absl::Status& shed_by_callee();
const absl::Status& shed_by_caller();
/// Wraps a transport's error in looking up or resolving `name`.
absl::Status unreachable(std::string_view name, const absl::Status& reason);
absl::Status identity_refused();
absl::Status unknown_method(MethodId method);
absl::Status too_many_calls(std::size_t limit);
absl::Status pool_exhausted(std::size_t size, std::size_t limit);

}  // namespace rpc::detail
