// Runs a server on a simulated host.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "librpc/detail/server_platform.h"
#include "transports/sim/host.h"

namespace rpc::sim {

/// Each of the server's threads is a core of the host, so all of them run on the network's thread.
class SimPlatform final : public detail::ServerPlatform {
 public:
  explicit SimPlatform(SimHost& host) : host_(host), context_(host.context_) {}

  absl::StatusOr<Endpoint> open(std::size_t thread, const Options& options) override;
  absl::Status start(std::span<detail::PolledThread* const> threads) override;
  void run_on_each(absl::FunctionRef<void(std::size_t)> step) override;
  void join() override;
  void with_worker_cpus(absl::FunctionRef<void()> action) override { action(); }

  bool is_inside() const override;
  bool owns(const ServerThread& /*thread*/) const override { return context_.worker == nullptr; }
  Time now() const override { return context_.events.now(); }
  bool sleep(Duration time) override;
  void stop() override { is_stopped_ = true; }
  void wait() override;

 private:
  /// Runs the network until `done` holds or it has reached `deadline`. Returns whether it holds.
  bool run_network(absl::FunctionRef<bool()> done, Time deadline);

  SimHost& host_;
  Context& context_;
  /// Indexed by thread.
  std::vector<Core*> cores_;
  /// Zero before `start` and after `join`.
  std::size_t running_threads_ = 0;
  bool is_stopped_ = false;
};

}  // namespace rpc::sim
