// What a failed call tells its caller, beside the code and message of an absl::Status.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "librpc/types.h"

namespace rpc {

/// Whether the handler ran. No call runs twice.
enum class Execution : std::uint8_t {
  kNotExecuted,  ///< It did not run, or rejected the request, so the call is safe to repeat.
  kUnknown,      ///< It may have run, or may still.
  kExecuted,     ///< It ran.
};

/// Why a call or a session failed. The values travel on the wire, and later releases add more.
enum class Cause : std::uint8_t {
  kNone = 0,              ///< Success, or a status that librpc did not make.
  kApplication = 1,       ///< The handler called `Request::fail`, with a code of its own.
  kCancelled = 2,         ///< CANCELLED
  kDeadlineExceeded = 3,  ///< DEADLINE_EXCEEDED
  kUnknownMethod = 4,     ///< UNIMPLEMENTED
  kMessageTooLarge = 5,   ///< OUT_OF_RANGE
  kRequestDropped = 6,    ///< ABORTED: the `Request` was destroyed unanswered.
  kHandlerThrew = 7,      ///< INTERNAL
  kOverloaded = 8,    ///< RESOURCE_EXHAUSTED: a queue is full or too slow. The message says which.
  kShuttingDown = 9,  ///< UNAVAILABLE: one of the two endpoints is shutting down.
  kSessionClosed = 10,     ///< FAILED_PRECONDITION: either side closed the session.
  kPeerUnreachable = 11,   ///< UNAVAILABLE: the peer could not be resolved, or never answered.
  kPeerSilent = 12,        ///< UNAVAILABLE: a connected peer stopped answering.
  kPeerRestarted = 13,     ///< UNAVAILABLE: the peer no longer knows the session.
  kTransportStalled = 14,  ///< UNAVAILABLE: the local device accepts no packets.
  kTransportFailed = 15,   ///< UNAVAILABLE: the local device reported an error.
  kVersionMismatch = 16,   ///< FAILED_PRECONDITION
  kSettingsMismatch = 17,  ///< FAILED_PRECONDITION
  kSecurityMismatch = 18,  ///< FAILED_PRECONDITION: the two sides' `security` does not allow it.
  kUnauthenticated = 19,   ///< UNAUTHENTICATED: one side rejected the other's credentials.
  kPermissionDenied = 20,  ///< PERMISSION_DENIED: the server's `authorize_sessions` refused.
  kRejected = 21,          ///< The handler called `Request::reject`, with a code of its own.
  kOther = 255,            ///< The peer runs a later release, and sent a cause unknown to this one.
};

/// The cause that librpc attached to `status`. Copies of the status keep it.
LIBRPC_API Cause cause_of(const absl::Status& status);

/// A stable name in snake case, such as "peer_silent".
LIBRPC_API std::string_view to_string(Cause cause);
LIBRPC_API std::string_view to_string(Execution execution);

/// Thrown for a bug in the calling program, such as a nested `poll()`, an endpoint used from the
/// wrong thread, or a request answered twice. Release builds throw it too. The endpoint remains
/// usable.
class LIBRPC_API UsageError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace rpc
