// One thread's part of a server.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "lib/base/log.h"
#include "librpc/detail/server_platform.h"
#include "librpc/server.h"

namespace rpc::detail {

struct LoopHandle;

/// Owns the endpoints of one server thread. Only that thread may call its methods, unless they say
/// otherwise.
class Shard final : public PolledThread {
 public:
  Shard(std::size_t index, ServerPlatform& platform) : index_(index), platform_(platform) {}

  std::size_t index() const override { return index_; }
  std::span<Endpoint> endpoints() override { return endpoints_; }
  void serve(const MethodInfo& method, Handler handler, const ServeOptions& options) override;
  void serve_on_workers(const MethodInfo& method, Handler handler,
                        const ServeOptions& options) override;
  absl::Status post(absl::AnyInvocable<void()> task) override;
  bool is_serving() const override { return is_serving_; }
  void run_guarded(absl::FunctionRef<void()> poll) override;
  void post_if_serving(absl::AnyInvocable<void()> task) override;

  /// Adds an endpoint. Must be called before the thread starts.
  void add(Endpoint endpoint);

  /// Serves the built-in methods. The application may replace them by serving the same ids.
  void offer_builtins(absl::FunctionRef<Handler(Endpoint&)> metrics_handler);

  void start_serving();

  void drain(Duration notice);
  bool is_drained() const;
  /// Ends the sessions, and then stops serving.
  absl::Status shut_down(Time deadline);
  /// Waits for the running workers. Afterwards the endpoints refuse all work, but are still safe to
  /// call.
  void stop_workers();
  void close() { endpoints_.clear(); }

  /// Takes a new snapshot for `last_stats()`.
  void report_stats();
  /// Any thread may call `last_stats`, `reports` and `is_report_pending`.
  EndpointStats last_stats() const;
  std::uint64_t reports() const;
  /// Whether the shard is serving, and has made no report since `reports()` returned `seen`.
  bool is_report_pending(std::uint64_t seen) const;

 private:
  void install(const MethodInfo& method, Handler handler, bool on_workers,
               const ServeOptions& options);
  void set_serving(bool is_serving);

  const std::size_t index_;
  ServerPlatform& platform_;
  std::vector<Endpoint> endpoints_;
  /// The first endpoint's handle. It outlives the endpoint, so `post` is safe after shutdown.
  std::shared_ptr<LoopHandle> first_loop_;
  /// The built-in methods that the application has not replaced or removed.
  std::vector<MethodInfo> builtins_;
  LogLimiter exception_log_;

  /// Guards the fields below, which only the shard's thread changes.
  mutable std::mutex mutex_;
  bool is_serving_ = false;
  EndpointStats last_stats_;
  std::uint64_t reports_ = 0;
};

}  // namespace rpc::detail
