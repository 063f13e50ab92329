// What a call takes from its parent request and from the interceptors.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "lib/endpoint/call_target.h"
#include "librpc/interceptor.h"

namespace rpc::detail {

/// It is made on the thread that makes the call, and lasts until the call ends.
class CallSetup {
 public:
  static bool is_needed(const CallTarget& target, const CallOptions& options) {
    if (options.parent != nullptr || target.is_intercepted()) return true;
    // A call that is posted outlives what its options refer to.
    return (!needs_no_setup(options) || !options.key.empty()) && !target.shared->owner.is_current();
  }

  /// Runs the interceptors, and returns the error of one that refuses. Afterwards the call's
  /// options have no parent, and what they point to is kept here.
  absl::Status apply(const CallTarget& target, NewCall& call);

  /// Tells the interceptors that asked to see the end: all of them, even if one throws.
  void report(const Response& response);

  /// The call has its own copies by now, or has been refused. The memory must not stay lent.
  void release_bodies() {
    body_ = {};
    response_body_ = {};
  }

  /// For a call that has started. Returns the callback to use in place of `on_done`.
  static Callback wrap(std::shared_ptr<CallSetup> setup, Callback on_done);
  /// Endpoint's thread only.
  void cancel_with_parent(const std::shared_ptr<CallTarget>& target, CallId id);

 private:
  OutgoingCall outgoing_;
  std::string key_;
  Body body_;
  Destination response_body_;
  std::stop_token parent_;
  std::optional<std::stop_callback<absl::AnyInvocable<void()>>> parent_watch_;
};

}  // namespace rpc::detail
