// Carries a status in the body of a kError.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "lib/call/frames.h"

namespace rpc::detail {

struct ErrorBody {
  /// Returns nullopt if `body` is malformed. The result points into `body`.
  static std::optional<ErrorBody> parse(Bytes body);

  /// Builds a status with the code, cause and payloads that were received.
  absl::Status to_status(std::string_view with_message) const;

  Metadata metadata() const;

  wire::ErrorHeader header;
  Bytes payloads;
  std::string_view message;
};

/// At most `room` bytes follow the header. The message is truncated to fit. A status payload or
/// metadata that does not fit is omitted, and a note in the message says so.
std::string encode_error(const absl::Status& status, Execution execution, const Metadata& metadata,
                         std::size_t room);

}  // namespace rpc::detail
