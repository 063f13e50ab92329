// The state behind a Request.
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

/// The fields that few requests need. A request that has any of them is deferred, so the inline
/// path never checks for them.
struct RequestExtras {
  Metadata metadata;
  Metadata response_metadata;
  Body body;
  Body response_body;
  std::shared_ptr<StreamState> stream;
  std::vector<absl::AnyInvocable<void(const absl::Status&, Metadata&)>> on_answer;
  /// The queued notification holds only a weak reference to this task, so it does nothing once the
  /// request is answered.
  std::shared_ptr<absl::AnyInvocable<void()>> on_abandoned;
  std::optional<std::stop_callback<absl::AnyInvocable<void()>>> abandonment_watch;
};

/// What is needed to answer one request. A running inline handler borrows the instance that is a
/// member of the Dispatcher. Moving the Request defers it: it then owns an instance on the heap,
/// which any thread may use.
struct RequestState : Deferral {
  bool is_deferred() const { return session != nullptr; }

  /// Returns the extras, which are created on first use. The request must be deferred.
  RequestExtras& with_extras() {
    if (extras == nullptr) extras = std::make_unique<RequestExtras>();
    return *extras;
  }

  /// Only the endpoint's thread may use `dispatcher` and `connection`. The connection is valid
  /// unless the request is abandoned.
  Dispatcher* dispatcher = nullptr;
  Connection* connection = nullptr;
  wire::CallKey key = {};
  Time deadline = kNever;
  MethodId method = 0;
  std::shared_ptr<SessionHandle> session;
  /// Set while a queued request's handler runs. A Request that is destroyed unanswered stores its
  /// state there, so that `QueuedRequest::run` can report whether the handler threw.
  RequestState** return_to = nullptr;

  /// A deferred request counts against this peer's shares of requests and memory.
  PeerId peer{};
  std::size_t held_bytes = 0;
  /// When the request began to count against its method's `max_concurrency`, or `kNever` if it does
  /// not count.
  Time passed_gate_at = kNever;
  Time deferred_at;
  std::unique_ptr<RequestExtras> extras;
};

/// `respond` and `fail` answer a request and consume its state, on any thread. If `buffer` is not
/// null, it holds `payload` and may be moved from. They are defined in dispatcher_answers.cc.
void respond(RequestState& state, Bytes payload, MsgBuf* buffer);
void fail(RequestState& state, absl::Status error, Execution execution = Execution::kExecuted);

/// The error of a handler that left its request unanswered.
absl::Status unanswered(bool has_thrown);

}  // namespace rpc::detail
