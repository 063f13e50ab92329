// What a Session and a Channel have in common: how a call gets to them from any thread, through
// the interceptors, and how it is waited for.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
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
  /// It holds `payload`, unless it is null. It is taken over only if the call is accepted.
  MsgBuf* buffer = nullptr;
  CallOptions options;
  std::shared_ptr<StreamFlow> stream = nullptr;
};

class CallTarget {
 public:
  explicit CallTarget(std::shared_ptr<LoopHandle> loop) : shared(std::move(loop)) {}
  CallTarget(const CallTarget&) = delete;
  CallTarget& operator=(const CallTarget&) = delete;
  virtual ~CallTarget() = default;

  // These four are for any thread.

  /// For messages.
  virtual std::string_view name() const = 0;
  virtual bool is_intercepted() const = 0;
  /// OK unless it refuses every call.
  virtual absl::Status refusal() const = 0;
  /// A call has just been left in the endpoint's mailbox.
  virtual void on_posted() const {}

  // These two are for the endpoint's thread.

  /// The call's `parent` has been dealt with. `alias` is its id, if another thread has given it
  /// one.
  virtual absl::StatusOr<StartedCall> start(const NewCall& call, CallId alias) = 0;
  virtual void cancel(CallId id) = 0;

  const std::shared_ptr<LoopHandle> shared;
};

/// Whether a call can go straight to its target, if that is not intercepted.
inline bool needs_no_setup(const CallOptions& options) {
  const auto bits = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  return usually((bits(options.metadata) | bits(options.parent) | bits(options.body) |
                  bits(options.response_body)) == 0);
}

/// For an endpoint whose thread lends it to those who make blocking calls.
class Lender {
 public:
  virtual ~Lender() = default;

  /// Makes the calling thread the endpoint's owner, if it can.
  virtual void try_to_lend() = 0;
  /// For the endpoint's owner: whether it is a borrower.
  virtual bool is_lent() const = 0;
  /// Returns a callback that has the endpoint's usual thread run `on_done`.
  virtual Callback on_own_thread(Callback on_done) = 0;
};

/// As `Session::call`, `call_and_wait`, `open_stream` and `cancel`.
absl::StatusOr<CallId> submit_call(const std::shared_ptr<CallTarget>& target, NewCall call,
                                   Callback&& on_done, Lender* lender = nullptr);
Response wait_for_call(const std::shared_ptr<CallTarget>& target, NewCall call,
                       Lender* lender = nullptr);
absl::StatusOr<ClientStream> open_stream(const std::shared_ptr<CallTarget>& target, NewCall call,
                                         const Lender* lender = nullptr);
void cancel_call(const std::shared_ptr<CallTarget>& target, CallId id);

Response failure(absl::Status status, Execution execution);

}  // namespace rpc::detail
