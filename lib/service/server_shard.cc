#include "lib/service/server_shard.h"

#include <algorithm>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"
#include "lib/service/builtin_handlers.h"
#include "lib/time/arithmetic.h"
#include "librpc/builtins.h"

namespace rpc::detail {
namespace {

Acceptor& acceptor_of(Endpoint& endpoint) {
  return Access::loop(endpoint)->engine().multiplexer().acceptor();
}

}  // namespace

void Shard::add(Endpoint endpoint) {
  if (endpoints_.empty()) first_loop_ = Access::loop(endpoint)->shared_handle();
  // Accept no sessions yet, since a set-up function that makes a blocking call polls the endpoint.
  acceptor_of(endpoint).set_paused(true);
  endpoints_.push_back(std::move(endpoint));
}

void Shard::serve(const MethodInfo& method, Handler handler, const ServeOptions& options) {
  install(method, std::move(handler), /*on_workers=*/false, options);
}

void Shard::serve_on_workers(const MethodInfo& method, Handler handler,
                             const ServeOptions& options) {
  install(method, std::move(handler), /*on_workers=*/true, options);
}

void Shard::install(const MethodInfo& method, Handler handler, bool on_workers,
                    const ServeOptions& options) {
  if (!platform_.owns(*this)) {
    throw UsageError("a ServerThread can serve only on its own thread: use post()");
  }
  const bool was_builtin =
      std::erase_if(builtins_, [&](const MethodInfo& own) { return own.id == method.id; }) != 0;
  const auto shared = handler ? std::make_shared<Handler>(std::move(handler)) : nullptr;
  for (Endpoint& endpoint : endpoints_) {
    if (was_builtin || shared == nullptr) endpoint.serve(method.id, {});
    if (shared == nullptr) continue;
    if (on_workers) {
      platform_.with_worker_cpus(
          [&] { endpoint.serve_on_workers(method, Handler::shared(shared), options); });
    } else if (endpoints_.size() == 1) {
      // With one endpoint the handler need not be shared, which saves every call an indirection.
      endpoint.serve(method, std::move(*shared), options);
    } else {
      endpoint.serve(method, Handler::shared(shared), options);
    }
  }
}

void Shard::offer_builtins(absl::FunctionRef<Handler(Endpoint&)> metrics_handler) {
  builtins_ = {kHealthMethod, kMetricsMethod};
  for (Endpoint& endpoint : endpoints_) {
    endpoint.serve(kHealthMethod.id, health_handler(endpoint));
    endpoint.serve(kMetricsMethod.id, metrics_handler(endpoint));
  }
}

void Shard::start_serving() {
  // The built-in methods are named only here, since a name would remain after the application
  // replaced its handler.
  for (Endpoint& endpoint : endpoints_) {
    for (const MethodInfo& builtin : builtins_) endpoint.name_method(builtin.id, builtin.name);
    acceptor_of(endpoint).set_paused(false);
  }
  set_serving(true);
}

void Shard::set_serving(bool is_serving) {
  const std::lock_guard lock(mutex_);
  is_serving_ = is_serving;
}

void Shard::run_guarded(absl::FunctionRef<void()> poll) {
  try {
    poll();
  } catch (...) {
    if (!exception_log_.allow(platform_.now())) return;
    log(LogLevel::kError, concat("server thread ", index_, ": a callback or a task threw: ",
                                 describe_exception(std::current_exception())));
  }
}

void Shard::drain(Duration notice) {
  for (Endpoint& endpoint : endpoints_) endpoint.drain(notice);
}

bool Shard::is_drained() const { return std::ranges::all_of(endpoints_, &Endpoint::is_drained); }

absl::Status Shard::shut_down(Time deadline) {
  absl::Status status;
  auto remaining = static_cast<std::int64_t>(endpoints_.size());
  for (Endpoint& endpoint : endpoints_) {
    // Divide the time, so that a silent peer of one endpoint cannot use up the grace period of the
    // rest.
    const Duration share = until(deadline, platform_.now()) / remaining--;
    run_guarded([&] { status.Update(endpoint.shutdown(share)); });
  }
  run_guarded([this] { report_stats(); });
  set_serving(false);
  return status;
}

void Shard::stop_workers() {
  // Terminate all the endpoints first, since a worker of one may be waiting for a call on another.
  for (Endpoint& endpoint : endpoints_) Access::loop(endpoint)->terminate();
  for (Endpoint& endpoint : endpoints_)
    Access::loop(endpoint)->dispatcher().scheduler().stop_workers();
}

absl::Status Shard::post(absl::AnyInvocable<void()> task) {
  return first_loop_->mailbox.offer([&] { return std::move(task); });
}

void Shard::post_if_serving(absl::AnyInvocable<void()> task) {
  const std::lock_guard lock(mutex_);
  if (is_serving_) post(std::move(task)).IgnoreError();
}

void Shard::report_stats() {
  EndpointStats stats;
  for (const Endpoint& endpoint : endpoints_) stats.merge(endpoint.stats());
  const std::lock_guard lock(mutex_);
  last_stats_ = std::move(stats);
  ++reports_;
}

std::uint64_t Shard::reports() const {
  const std::lock_guard lock(mutex_);
  return reports_;
}

bool Shard::is_report_pending(std::uint64_t seen) const {
  const std::lock_guard lock(mutex_);
  return is_serving_ && reports_ == seen;
}

EndpointStats Shard::last_stats() const {
  const std::lock_guard lock(mutex_);
  return last_stats_;
}

}  // namespace rpc::detail
