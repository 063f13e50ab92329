// Applies a parent request and the client interceptors to an outgoing call.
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

/// Created on the thread that makes the call, and kept until the call ends.
class CallSetup {
 public:
  static bool is_needed(const CallTarget& target, const CallOptions& options) {
    if (options.parent != nullptr || target.is_intercepted()) return true;
    // A call from another thread starts after `call` has returned, so what its options point to
    // must be copied.
    const bool has_pointers = options.metadata != nullptr || options.body != nullptr ||
                              options.response_body != nullptr || !options.key.empty();
    return has_pointers && !target.shared->owner.is_current();
  }

  /// Applies the parent's deadline and runs the interceptors. Returns the error of an interceptor
  /// that refuses the call. On success `call.options` has no parent, and points to copies that this
  /// object owns.
  absl::Status apply(const CallTarget& target, NewCall& call);

  /// Passes the outcome to every `OutgoingCall::on_end` function, even if one of them throws.
  void report(const Response& response);

  /// Drops the references to the application's memory, once the call has its own or has been
  /// refused, so that they do not delay `on_release`.
  void release_bodies() {
    body_ = {};
    response_body_ = {};
  }

  /// Returns a callback that calls `report` and then `on_done`, for a call that has started.
  static Callback wrap(std::shared_ptr<CallSetup> setup, Callback on_done);
  /// Arranges for the call to be cancelled when its parent is abandoned. Endpoint's thread only.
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
