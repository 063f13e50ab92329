// Runs several endpoints on one thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <poll.h>

#include <span>
#include <vector>

#include "librpc/endpoint.h"

namespace rpc::detail {

/// Polls several endpoints in turn. When all are idle, it waits as the first endpoint's `wait` and
/// `spin_us` settings say.
class SharedLoop {
 public:
  /// Must be called on the endpoints' thread. Throws `std::system_error` if an endpoint's
  /// descriptor cannot be created.
  explicit SharedLoop(std::span<Endpoint> endpoints);

  /// Polls until `done` returns true. It may return earlier, if a lone endpoint is stopped.
  void run_until(absl::FunctionRef<bool()> done);

 private:
  void sleep();

  std::span<Endpoint> endpoints_;
  /// How long the loop spins without work before it sleeps.
  Duration spin_ = Duration::max();
  std::vector<pollfd> descriptors_;
};

}  // namespace rpc::detail
