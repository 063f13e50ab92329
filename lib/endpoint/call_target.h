// The call path that Session and Channel share: running the interceptors, reaching the endpoint
// from any thread, and blocking for the response.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <utility>

#include "lib/endpoint/loop_handle.h"
#include "librpc/session.h"

namespace rpc::detail {

class StreamFlow;

struct NewCall {
  MethodInfo method;
  Bytes payload;
  /// If not null, the buffer that holds `payload`. It is moved from only if the call is accepted.
  MsgBuf* buffer = nullptr;
  CallOptions options;
  std::shared_ptr<StreamFlow> stream = nullptr;
};

/// Something that calls can be made on: a session (SessionHandle) or a channel (ChannelCore).
class CallTarget {
 public:
  explicit CallTarget(std::shared_ptr<LoopHandle> loop) : shared(std::move(loop)) {}
  CallTarget(const CallTarget&) = delete;
  CallTarget& operator=(const CallTarget&) = delete;
  virtual ~CallTarget() = default;

  // Any thread may call this group of methods.

  /// Returns the target's name, for error messages.
  virtual std::string_view name() const = 0;
  virtual bool is_intercepted() const = 0;
  /// Returns the error with which the target refuses every call, or OK if it accepts calls.
  virtual absl::Status refusal() const = 0;
  /// Called just after a call has been posted to the endpoint's mailbox.
  virtual void on_posted() const {}

  // Only the endpoint's thread may call `start` and `cancel`.

  /// Starts a call, whose `parent` has already been applied. For a call from another thread,
  /// `alias` is the id that was returned to the application.
  virtual absl::StatusOr<StartedCall> start(const NewCall& call, CallId alias) = 0;
  virtual void cancel(CallId id) = 0;

  /// The endpoint on which the target runs.
  const std::shared_ptr<LoopHandle> shared;
};

/// A thread that lends its endpoint to threads that make blocking calls, so that they can poll it
/// themselves. See ChannelThread.
class Lender {
 public:
  virtual ~Lender() = default;

  /// Makes the calling thread the endpoint's owner, if it can.
  virtual void try_to_lend() = 0;
  /// Runs the application's `task` now, unless the endpoint is lent. A borrower may hold locks that
  /// the task needs, so the usual thread then takes the endpoint back and runs it. The calling
  /// thread must own the endpoint.
  virtual void run_on_own_thread(absl::AnyInvocable<void()> task) = 0;
  /// Returns a callback that has the endpoint's usual thread run `on_done`.
  virtual Callback on_own_thread(Callback on_done) = 0;
};

/// These functions implement `call`, `call_and_wait`, `open_stream` and `cancel` for both Session
/// and Channel.
absl::StatusOr<CallId> submit_call(const std::shared_ptr<CallTarget>& target, NewCall call,
                                   Callback&& on_done, Lender* lender = nullptr);
Response wait_for_call(const std::shared_ptr<CallTarget>& target, NewCall call,
                       Lender* lender = nullptr);
absl::StatusOr<ClientStream> open_stream(const std::shared_ptr<CallTarget>& target, NewCall call,
                                         Lender* lender = nullptr);
void cancel_call(const std::shared_ptr<CallTarget>& target, CallId id);

Response failure(absl::Status status, Execution execution);

}  // namespace rpc::detail
