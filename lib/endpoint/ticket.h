// What stands behind a Request.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "lib/call/connection.h"
#include "lib/endpoint/session_registry.h"

namespace rpc::detail {

class Dispatcher;

/// What few requests have. One that has any of it is deferred, so the others never look for it.
struct RequestExtras {
  Metadata metadata;
  Metadata response_metadata;
  Body body;
  Body response_body;
  std::shared_ptr<StreamState> stream;
  std::vector<absl::AnyInvocable<void(const absl::Status&, Metadata&)>> on_answer;
  /// The task that is queued for it holds it weakly, and so does nothing after the answer.
  std::shared_ptr<absl::AnyInvocable<void()>> on_abandoned;
  std::optional<std::stop_callback<absl::AnyInvocable<void()>>> abandonment_watch;
};

/// The right to answer one call. A running inline handler borrows the dispatcher's own. Moving its
/// Request makes a deferred one, which the Request owns and any thread may use.
struct Ticket : Deferral {
  bool is_deferred() const { return session != nullptr; }

  /// It must be deferred.
  RequestExtras& with_extras() {
    if (extras == nullptr) extras = std::make_unique<RequestExtras>();
    return *extras;
  }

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
  Time deferred_at;
  std::unique_ptr<RequestExtras> extras;
};

/// Each of these two uses the ticket up, on any thread. `buffer` holds `payload` and may be taken
/// over, unless it is null.
void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer);
void fail(Ticket& ticket, absl::Status error, Execution execution = Execution::kExecuted);

/// The error of a handler that left its request unanswered.
absl::Status unanswered(bool has_thrown);

}  // namespace rpc::detail
