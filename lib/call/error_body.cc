#include "lib/call/error_body.h"

#include <absl/strings/cord.h>

#include <algorithm>
#include <map>

#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {
namespace {

/// An error's metadata travels as one more payload.
constexpr absl::string_view kMetadataPayload = "librpc/metadata";

bool is_reserved(absl::string_view url) { return url == kCausePayload || url == kMetadataPayload; }

/// Calls `visit(type_url, value)` for each payload. Returns whether they filled `bytes` exactly.
template <typename Visit>
bool for_each_payload(Bytes bytes, Visit visit) {
  while (bytes.size() >= sizeof(wire::PayloadHeader)) {
    const auto [url_bytes, value_bytes] = load<wire::PayloadHeader>(bytes.data());
    bytes = bytes.subspan(sizeof(wire::PayloadHeader));
    if (bytes.size() < std::size_t{url_bytes} + value_bytes) return false;
    visit(as_text(bytes.first(url_bytes)), as_text(bytes.subspan(url_bytes, value_bytes)));
    bytes = bytes.subspan(url_bytes + value_bytes);
  }
  return bytes.empty();
}

}  // namespace

std::optional<ErrorBody> ErrorBody::parse(Bytes body) {
  if (body.size() < sizeof(wire::ErrorHeader)) return std::nullopt;
  const auto header = load<wire::ErrorHeader>(body.data());
  const Bytes rest = body.subspan(sizeof(header));
  if (static_cast<absl::StatusCode>(header.code) == absl::StatusCode::kOk ||
      header.execution > Execution::kExecuted || header.payload_bytes > rest.size()) {
    return std::nullopt;
  }
  const Bytes payloads = rest.first(header.payload_bytes);
  if (!for_each_payload(payloads, [](std::string_view, std::string_view) {})) return std::nullopt;
  return ErrorBody{header, payloads, as_text(rest.subspan(payloads.size()))};
}

absl::Status ErrorBody::to_status(std::string_view with_message) const {
  absl::Status status =
      make_status(header.cause, static_cast<absl::StatusCode>(header.code), with_message);
  for_each_payload(payloads, [&](std::string_view url, std::string_view value) {
    if (!is_reserved(to_absl(url))) status.SetPayload(to_absl(url), absl::Cord(to_absl(value)));
  });
  return status;
}

Metadata ErrorBody::metadata() const {
  Metadata found;
  for_each_payload(payloads, [&](std::string_view url, std::string_view value) {
    if (to_absl(url) == kMetadataPayload) found = Metadata::from_bytes(as_bytes(value));
  });
  return found;
}

std::string encode_error(const absl::Status& status, Execution execution, const Metadata& metadata,
                         std::size_t room) {
  // Abseil randomizes the order of payloads, but a simulation must be deterministic.
  std::map<std::string, absl::Cord> sorted;
  status.ForEachPayload([&](absl::string_view url, const absl::Cord& value) {
    if (!is_reserved(url)) sorted.emplace(std::string(url), value);
  });
  if (!metadata.empty())
    sorted.emplace(std::string(kMetadataPayload), absl::Cord(to_absl(as_text(metadata.bytes()))));

  constexpr std::string_view kOmission = " (a status payload was too large to send)";
  constexpr std::string_view kMetadataOmission = " (the metadata was too large to send)";
  static_assert(kMetadataOmission.size() <= kOmission.size());
  const std::string_view message(status.message().data(), status.message().size());
  const std::size_t kept_for_text = std::min(message.size(), room / 4) + kOmission.size();
  std::string payloads;
  std::string_view note;
  for (const auto& [url, value] : sorted) {
    const std::size_t size = sizeof(wire::PayloadHeader) + url.size() + value.size();
    if (payloads.size() + size + kept_for_text > room) {
      note = url == kMetadataPayload ? kMetadataOmission : kOmission;
      continue;
    }
    const wire::PayloadHeader sizes{static_cast<std::uint16_t>(url.size()),
                                    static_cast<std::uint16_t>(value.size())};
    payloads += concat(as_text(bytes_of(sizes)), url, std::string(value));
  }
  const wire::ErrorHeader header{static_cast<std::uint8_t>(status.code()), cause_of(status),
                                 execution, static_cast<std::uint16_t>(payloads.size())};
  return concat(as_text(bytes_of(header)), payloads,
                message.substr(0, room - payloads.size() - note.size()), note);
}

}  // namespace rpc::detail
