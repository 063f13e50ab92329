#include "lib/base/status.h"

#include <absl/strings/cord.h>

#include <array>
#include <string>

#include "lib/base/text.h"

namespace rpc {
namespace {

struct CauseInfo {
  std::string_view name;
  absl::StatusCode code;
};

// Indexed by Cause.
constexpr auto kCauses = std::to_array<CauseInfo>({
    {"none", absl::StatusCode::kUnknown},
    {"application", absl::StatusCode::kUnknown},
    {"cancelled", absl::StatusCode::kCancelled},
    {"deadline_exceeded", absl::StatusCode::kDeadlineExceeded},
    {"unknown_method", absl::StatusCode::kUnimplemented},
    {"message_too_large", absl::StatusCode::kOutOfRange},
    {"request_dropped", absl::StatusCode::kAborted},
    {"handler_threw", absl::StatusCode::kInternal},
    {"overloaded", absl::StatusCode::kResourceExhausted},
    {"shutting_down", absl::StatusCode::kUnavailable},
    {"session_closed", absl::StatusCode::kFailedPrecondition},
    {"peer_unreachable", absl::StatusCode::kUnavailable},
    {"peer_silent", absl::StatusCode::kUnavailable},
    {"peer_restarted", absl::StatusCode::kUnavailable},
    {"transport_stalled", absl::StatusCode::kUnavailable},
    {"transport_failed", absl::StatusCode::kUnavailable},
    {"version_mismatch", absl::StatusCode::kFailedPrecondition},
    {"settings_mismatch", absl::StatusCode::kFailedPrecondition},
    {"security_mismatch", absl::StatusCode::kFailedPrecondition},
    {"unauthenticated", absl::StatusCode::kUnauthenticated},
    {"permission_denied", absl::StatusCode::kPermissionDenied},
    {"rejected", absl::StatusCode::kUnknown},
});
static_assert(kCauses.size() == static_cast<std::size_t>(Cause::kRejected) + 1);

// A newer peer may send a cause that this build lacks.
CauseInfo info_of(Cause cause) {
  const auto index = static_cast<std::size_t>(cause);
  return index < kCauses.size() ? kCauses[index] : CauseInfo{"other", absl::StatusCode::kUnknown};
}

}  // namespace

Cause cause_of(const absl::Status& status) {
  if (status.ok()) return Cause::kNone;
  const auto payload = status.GetPayload(detail::kCausePayload);
  if (!payload.has_value()) return Cause::kNone;
  for (std::size_t index = 0; index < kCauses.size(); ++index) {
    if (*payload == std::string(kCauses[index].name)) return static_cast<Cause>(index);
  }
  return Cause::kOther;
}

std::string_view to_string(Cause cause) { return info_of(cause).name; }

std::string_view to_string(Execution execution) {
  if (execution == Execution::kNotExecuted) return "not_executed";
  return execution == Execution::kExecuted ? "executed" : "unknown";
}

absl::StatusCode detail::code_of(Cause cause) { return info_of(cause).code; }

absl::Status detail::make_status(Cause cause, absl::StatusCode code, std::string_view message) {
  absl::Status status(code, absl::string_view(message.data(), message.size()));
  // Avoids Cord's std::string constructor, which Clang 18 and later mangle differently from GCC.
  const std::string_view name = to_string(cause);
  status.SetPayload(kCausePayload, absl::Cord(absl::string_view(name.data(), name.size())));
  return status;
}

absl::Status detail::with_cause(Cause cause, const absl::Status& status) {
  const absl::StatusCode code = status.ok() ? absl::StatusCode::kUnknown : status.code();
  const std::string_view message(status.message().data(), status.message().size());
  absl::Status error = make_status(cause, code, message);
  status.ForEachPayload([&error](absl::string_view url, const absl::Cord& value) {
    if (url != kCausePayload) error.SetPayload(url, value);
  });
  return error;
}

std::string detail::describe_method(const MethodInfo& method) {
  return method.name.empty() ? concat("method ", method.id)
                             : concat("method ", method.id, " (", method.name, ")");
}

std::string detail::call_message(std::string_view peer, const MethodInfo& method,
                                 std::string_view reason) {
  return concat(peer, ", ", describe_method(method), ": ", reason);
}

absl::Status detail::with_call_message(const absl::Status& status, std::string_view peer,
                                       const MethodInfo& method) {
  const std::string_view reason(status.message().data(), status.message().size());
  return make_status(cause_of(status), status.code(), call_message(peer, method, reason));
}

absl::Status detail::too_large(std::string_view what, std::size_t size, std::size_t limit) {
  return make_status(
      Cause::kMessageTooLarge,
      concat("the ", what, " has ", size, " bytes, but max_message_bytes allows ", limit));
}

absl::Status detail::check_size(std::string_view what, MessageSizes sizes,
                                std::size_t max_message_bytes) {
  if (sizes.fit(max_message_bytes)) return absl::OkStatus();
  if (sizes.payload > max_message_bytes) return too_large(what, sizes.payload, max_message_bytes);
  if (sizes.body > max_message_bytes) {
    return too_large(concat(what, "'s body"), sizes.body, max_message_bytes);
  }
  const auto over = [what](std::size_t size, std::string_view part, std::size_t limit) {
    return make_status(Cause::kMessageTooLarge, concat("the ", what, " has ", size, " bytes of ",
                                                       part, ", but the limit is ", limit));
  };
  const std::size_t metadata_limit = max_metadata_bytes(max_message_bytes);
  return sizes.metadata > metadata_limit
             ? over(sizes.metadata, "metadata", metadata_limit)
             : over(sizes.payload, "payload before a body", max_header_bytes(max_message_bytes));
}

const absl::Status& detail::deadline_exceeded() {
  static const auto& status =
      *new absl::Status(make_status(Cause::kDeadlineExceeded, "the call's timeout has passed"));
  return status;
}

const absl::Status& detail::shed_by_callee() {
  static const auto& status = *new absl::Status(
      make_status(Cause::kOverloaded, "it has too much work to answer within the timeout"));
  return status;
}

const absl::Status& detail::shed_by_caller() {
  static const auto& status = *new absl::Status(make_status(
      Cause::kOverloaded, "the calls ahead of this one leave it too little of its timeout"));
  return status;
}

absl::Status detail::unreachable(std::string_view name, const absl::Status& reason) {
  const bool is_typo = absl::IsInvalidArgument(reason);
  return make_status(Cause::kPeerUnreachable,
                     is_typo ? reason.code() : code_of(Cause::kPeerUnreachable),
                     concat("cannot connect to ", name, ": ", reason.message()));
}

absl::Status detail::identity_refused() {
  return make_status(Cause::kPermissionDenied, "the server does not allow the client's identity");
}

absl::Status detail::unknown_method(MethodId method) {
  return make_status(Cause::kUnknownMethod, concat("it has no handler for method ", method));
}

absl::Status detail::too_many_calls(std::size_t limit) {
  return make_status(Cause::kOverloaded,
                     concat("this endpoint has reached its max_pending_calls of ", limit));
}

absl::Status detail::pool_exhausted(std::size_t size, std::size_t limit) {
  return make_status(Cause::kOverloaded, concat("the msgbuf pool has no room for ", size,
                                                " bytes within its memory_limit_bytes of ", limit));
}

}  // namespace rpc
