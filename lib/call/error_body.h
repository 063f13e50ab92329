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
  /// Nothing if `body` is malformed. The result views it.
  static std::optional<ErrorBody> parse(Bytes body);

  /// With the code, cause and payloads that were sent.
  absl::Status to_status(std::string_view with_message) const;

  Metadata metadata() const;

  wire::ErrorHeader header;
  Bytes payloads;
  std::string_view message;
};

/// At most `room` bytes follow the header. A message is cut to fit. A payload cannot be, so one
/// that does not fit is left out, and the message says so. The same goes for the metadata.
std::string encode_error(const absl::Status& status, Execution execution, const Metadata& metadata,
                         std::size_t room);

}  // namespace rpc::detail
