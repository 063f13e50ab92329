// Runs several endpoints on one thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <poll.h>

#include <span>
#include <vector>

#include "librpc/endpoint.h"

namespace rpc::detail {

/// Waits when all of them are idle, as the settings `wait` and `spin_us` of the first say.
class SharedLoop {
 public:
  /// On their thread. Throws `std::system_error` as `Endpoint::fd` does.
  explicit SharedLoop(std::span<Endpoint> endpoints);

  /// As `Endpoint::run_until`. It may return early.
  void run_until(absl::FunctionRef<bool()> done);

 private:
  void sleep();

  std::span<Endpoint> endpoints_;
  /// How long it polls in vain before it sleeps.
  Duration spin_ = Duration::max();
  std::vector<pollfd> descriptors_;
};

}  // namespace rpc::detail
