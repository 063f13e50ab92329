// Runs handlers, and brings their answers back to the call layer.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/base/fair_share.h"
#include "lib/base/fork_safe_mutex.h"
#include "lib/base/log.h"
#include "lib/call/connection.h"
#include "lib/endpoint/method_table.h"
#include "lib/endpoint/scheduler.h"
#include "lib/endpoint/session_registry.h"
#include "lib/endpoint/ticket.h"
#include "librpc/endpoint.h"

namespace rpc::detail {

/// dispatcher_admission.cc decides whether a request is taken, dispatcher.cc runs its handler, and
/// dispatcher_answers.cc sends the answer.
class Dispatcher final : public RequestSink {
 public:
  Dispatcher(CallContext& context, SessionRegistry& sessions, Alarm& alarm);

  /// An empty handler removes the method. For `on_workers`, the scheduler must have started them.
  void serve(const MethodInfo& info, Handler handler, bool on_workers, const ServeOptions& options);

  /// From now on, the requests of clients are refused. Those of servers that call back are not.
  void refuse_clients();
  bool refuses_clients() const { return refuses_clients_; }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been served.
  template <typename Visit>
  void for_each_outcome(Visit visit) const {
    const bool is_running = running_.connection != nullptr;
    methods_.for_each_outcome(is_running ? std::optional(running_.method) : std::nullopt, visit);
  }

  Welcome on_announcement(Connection& connection, const WholeRequest& request,
                          wire::MessageShape shape) override;
  absl::StatusOr<Destination> place_body(Connection& connection, const WholeRequest& request,
                                         std::size_t size) override;
  void refuse_body(Connection& connection, const WholeRequest& request,
                   const absl::Status& status) override {
    refuse(connection, request, status);
  }
  void on_request(Connection& connection, const WholeRequest& request) override;

  Scheduler& scheduler() { return scheduler_; }
  CallContext& context() { return context_; }
  SessionRegistry& sessions() { return sessions_; }
  std::uint64_t requests_handled() const { return requests_handled_; }
  std::size_t pending_requests() const { return deferred_.used(); }
  /// Whether a handler is running or has deferred its request.
  bool owes_answer() const { return running_.connection != nullptr || pending_requests() != 0; }

  void trim() { std::exchange(spare_tickets_, {}); }

  /// Exchanges the running handler's ticket for a deferred one, whose Request holds a payload.
  Ticket* defer(std::size_t payload_bytes);

  /// Each of these uses a ticket up. The first two are for that of the running handler.
  void respond_long(Callee& callee, Bytes payload, MsgBuf* buffer);
  void fail_running(const absl::Status& error, Execution execution);
  /// `payload` and `buffer` count only if `status` is OK.
  void answer_deferred(Ticket& ticket, const absl::Status& status, Execution execution,
                       Bytes payload = {}, MsgBuf* buffer = nullptr);

  /// Any thread.
  void log_exception(const std::exception_ptr& exception, MethodId method, Time now);

 private:
  /// The latest that the request may start, or nothing if it has been refused or returned.
  std::optional<Time> admit(Connection& connection, const WholeRequest& request, bool is_short);
  std::string_view share_reached(PeerId peer, std::size_t bytes) const;
  std::nullopt_t refuse(Connection& connection, const WholeRequest& request,
                        const absl::Status& status);
  /// For a request that was refused, at once or after it had waited.
  void count_refusal(const absl::Status& status);

  void dispatch(Bytes payload, MsgBuf* buffer, RequestAttachments* attachments);
  Ticket* defer_with(RequestAttachments& attachments, std::size_t payload_bytes);
  void run(Handler& handler, Ticket& ticket, Bytes payload, MsgBuf* buffer);

  bool holds_for_stream(Ticket& ticket, const absl::Status& status, Execution execution,
                        Bytes payload, MsgBuf* buffer);
  void tell_observers(const Ticket& ticket, RequestExtras& extras, absl::Status outcome,
                      std::size_t payload_bytes);
  /// Takes back a deferred ticket, and returns the callee that waits for its answer, if any does.
  /// The ticket stays readable until the next `defer`.
  Callee* redeem(Ticket& ticket);
  absl::StatusCode send_response(Callee& callee, const Ticket& ticket, Bytes payload,
                                 MsgBuf* buffer, const OutboundParts& parts);

  void on_unanswered(const std::exception_ptr& exception);
  void update_pressure();

  CallContext& context_;
  MethodTable methods_;
  /// Its connection is null once the call has been answered or deferred.
  Ticket running_;
  /// Whether any request may have to be refused, so that none may take a shortcut.
  bool is_pressed_ = false;
  bool refuses_clients_ = false;
  /// Cleared if the running handler defers its request, or gives a long response.
  bool was_answered_short_ = false;
  FairQuota deferred_;
  std::uint64_t requests_handled_ = 0;
  SessionRegistry& sessions_;
  std::vector<std::unique_ptr<Ticket>> spare_tickets_;
  Scheduler scheduler_;
  ForkSafeMutex log_mutex_;
  std::map<MethodId, LogLimiter> exception_logs_;
};

}  // namespace rpc::detail
