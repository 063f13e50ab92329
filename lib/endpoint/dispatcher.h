// Runs handlers, and brings their answers back to the protocol.
#pragma once

#include <absl/status/status.h>

#include <exception>
#include <memory>
#include <vector>

#include "lib/base/log.h"
#include "lib/endpoint/session_registry.h"
#include "lib/memory/payload.h"
#include "lib/protocol/connection.h"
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
  CallKey call;
  Time deadline = kNever;
  std::shared_ptr<SessionHandle> session;
  /// Where a dropped Request leaves it, while whoever runs the handler can tell why it was dropped.
  Ticket** return_to = nullptr;
};

/// A response, or else an error.
struct Answer {
  Payload response = {};
  absl::Status error = {};
  Execution execution = Execution::kExecuted;
};

/// Any thread. It uses the ticket up.
void deliver(Ticket& ticket, Answer&& answer);

/// The error of a handler that left its request unanswered, by an exception if there is one.
absl::Status unanswered(const std::exception_ptr& exception);

class Dispatcher final : public RequestSink {
 public:
  Dispatcher(Context& context, SessionRegistry& sessions) : context_(context), sessions_(sessions) {
    running_.dispatcher = this;
  }

  void serve(MethodId method, Handler handler);

  bool serves(MethodId method) const override {
    return usually(method < handlers_.size()) && usually(handlers_[method] != nullptr);
  }
  void on_request(Connection& connection, CallKey call, WholeRequest request) override;

  Context& context() { return context_; }
  SessionRegistry& sessions() { return sessions_; }

  /// Exchanges the running handler's ticket for a deferred one.
  Ticket* defer();

  /// Answers with a copy.
  void respond(Ticket& ticket, Bytes payload);
  /// The same, if it is a running handler's small answer and needs no allocation. It declines
  /// a deferred ticket, so any thread may try.
  static bool respond_at_once(Ticket& ticket, Bytes payload);
  void answer(Ticket& ticket, Answer&& answer);

  /// Any thread.
  void log_exception(const absl::Status& status, MethodId method, Time now);

 private:
  void respond_without_pool(Ticket& ticket, Bytes payload);
  void retire(Ticket& ticket);
  void keep_for_reuse(Ticket& ticket);
  void refuse_unknown(Connection& connection, CallKey call, MethodId method);
  void on_unanswered(MethodId method, const std::exception_ptr& exception);

  Context& context_;
  SessionRegistry& sessions_;
  std::vector<std::unique_ptr<Handler>> handlers_;
  /// Its connection is null once the call has been answered or deferred.
  Ticket running_;
  std::vector<std::unique_ptr<Ticket>> spare_tickets_;
  std::mutex log_mutex_;
  LogLimiter exception_log_;
};

}  // namespace rpc::detail
