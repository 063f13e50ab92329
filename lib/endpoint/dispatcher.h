// Runs handlers, and brings their answers back to the call layer.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/base/log.h"
#include "lib/base/quota.h"
#include "lib/call/connection.h"
#include "lib/endpoint/handler_table.h"
#include "lib/endpoint/session_registry.h"
#include "lib/endpoint/worker_pool.h"
#include "librpc/request.h"

namespace rpc::detail {

class Dispatcher;

/// The right to answer one call. A running inline handler borrows the dispatcher's own. Moving its
/// Request makes a deferred one, which the Request owns and any thread may use.
struct Ticket : Deferral {
  bool is_deferred() const { return session != nullptr; }

  /// These two are for the endpoint's thread. The connection is valid unless abandoned.
  Dispatcher* dispatcher = nullptr;
  Connection* connection = nullptr;
  wire::CallKey key = {};
  Time deadline = kNever;
  std::shared_ptr<SessionHandle> session;
  /// Where a dropped Request leaves it, while whoever runs the handler can tell why it was dropped.
  Ticket** return_to = nullptr;
};

/// Each of these two uses the ticket up, on any thread. `buffer` holds `payload` and may be taken
/// over, unless it is null.
void respond(Ticket& ticket, Bytes payload, MsgBuf* buffer);
void fail(Ticket& ticket, absl::Status error, Execution execution = Execution::kExecuted);

/// The error of a handler that left its request unanswered.
absl::Status unanswered(bool has_thrown);

class Dispatcher final : public RequestSink {
 public:
  Dispatcher(CallContext& context, SessionRegistry& sessions, std::size_t workers);

  /// An empty handler removes the method.
  void serve(MethodId method, Handler handler, bool on_workers);

  /// Waits for running worker handlers, and drops the requests that have not started.
  void stop_workers() { workers_.reset(); }

  absl::Status objection_to(const Connection& connection, MethodId method, Time deadline) override;
  void on_request(Connection& connection, const WholeRequest& request) override;

  CallContext& context() { return context_; }
  SessionRegistry& sessions() { return sessions_; }
  std::uint64_t requests_handled() const { return requests_handled_; }
  std::size_t pending_requests() const { return deferred_.used(); }

  /// Exchanges the running handler's ticket for a deferred one.
  Ticket* defer();

  /// Takes back a deferred ticket, and returns the callee that waits for its answer, if any does.
  /// The ticket stays readable until the next `defer`.
  Callee* redeem(Ticket& ticket);

  /// Any thread.
  void log_exception(const std::exception_ptr& exception, MethodId method, Time now);

 private:
  static constexpr std::uint8_t kTimedRuns = 255;

  void run(Handler& handler, Bytes payload, MsgBuf* buffer);
  void run_timed(Handler& handler, Bytes payload, MsgBuf* buffer);
  void submit_or_refuse(MethodId method, Bytes payload, MsgBuf* buffer);
  void on_unanswered(const std::exception_ptr& exception);

  CallContext& context_;
  HandlerTable handlers_;
  /// By method: how many more quick runs it takes before its handler is assumed to be quick.
  std::vector<std::uint8_t> runs_to_time_;
  /// Its connection is null once the call has been answered or deferred.
  Ticket running_;
  MethodId running_method_ = 0;
  Quota deferred_;
  std::uint64_t requests_handled_ = 0;
  SessionRegistry& sessions_;
  std::vector<std::unique_ptr<Ticket>> spare_tickets_;
  std::size_t worker_count_;
  std::unique_ptr<WorkerPool> workers_;
  std::mutex log_mutex_;
  std::map<MethodId, LogLimiter> exception_logs_;
};

}  // namespace rpc::detail
