// What stands behind a Request.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <memory>

#include "lib/call/connection.h"
#include "lib/endpoint/session_registry.h"

namespace rpc::detail {

class Dispatcher;

/// The right to answer one call. A running inline handler borrows the dispatcher's own. Moving its
/// Request makes a deferred one, which the Request owns and any thread may use.
struct Ticket : Deferral {
  bool is_deferred() const { return session != nullptr; }

  /// These two are for the endpoint's thread. The connection is valid unless abandoned.
  Dispatcher* dispatcher = nullptr;
  Connection* connection = nullptr;
  wire::CallKey key = {};
  Time deadline = kNever;
  MethodId method = 0;
  std::shared_ptr<SessionHandle> session;
  /// Where a dropped Request leaves it, while whoever runs the handler can tell why it was dropped.
  Ticket** return_to = nullptr;

  /// A deferred one counts against its peer's shares.
  PeerId peer{};
  std::size_t held_bytes = 0;
  /// Since when it counts against its method's `max_concurrency`, if it does.
  Time passed_gate_at = kNever;
};

/// Each of these two uses the ticket up, on any thread. `buffer` holds `payload` and may be taken
/// over, unless it is null.
void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer);
void fail(Ticket& ticket, absl::Status error, Execution execution = Execution::kExecuted);

/// The error of a handler that left its request unanswered.
absl::Status unanswered(bool has_thrown);

}  // namespace rpc::detail
