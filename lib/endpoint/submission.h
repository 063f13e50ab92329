// A call on its way from the application, on any thread, to its session or channel.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>

#include "lib/endpoint/call_target.h"

namespace rpc::detail {

class CallSetup;
class CallWait;

struct Submission {
  /// Applies the parent and the interceptors. Unless it fails, `launch` must follow.
  absl::Status set_up();

  /// The deadline of a call that starts now, with the timeout that `set_up` has left it.
  Time deadline() const;

  /// Starts the call, or posts it to the endpoint's thread. `wait` lets a thread that is waiting
  /// for a posted call withdraw it.
  absl::StatusOr<CallId> launch(Callback&& on_done,
                                const std::shared_ptr<CallWait>& wait = nullptr) const;

  std::shared_ptr<CallTarget> target;
  NewCall call;
  /// If not null, the callback must not run on a thread that has borrowed the endpoint.
  Lender* lender = nullptr;
  std::shared_ptr<CallSetup> setup = nullptr;
};

}  // namespace rpc::detail
