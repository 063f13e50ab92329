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
#include "lib/endpoint/request_state.h"
#include "lib/endpoint/scheduler.h"
#include "lib/endpoint/session_registry.h"
#include "librpc/endpoint.h"

namespace rpc::detail {

/// Takes each new request from a Connection. dispatcher_admission.cc decides whether it is
/// admitted, dispatcher.cc runs its handler, and dispatcher_answers.cc sends the answer. A handler
/// is "inline" if it runs on the endpoint's thread.
class Dispatcher final : public RequestSink {
 public:
  Dispatcher(CallContext& context, SessionRegistry& sessions, Alarm& alarm);

  /// An empty handler removes the method. If `on_workers` is set, the scheduler must already have
  /// started the workers.
  void serve(const MethodInfo& info, Handler handler, bool on_workers, const ServeOptions& options);

  /// Refuses all further requests on accepted sessions. Requests on the sessions that this endpoint
  /// initiated are still served.
  void refuse_clients();
  bool refuses_clients() const { return refuses_clients_; }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been served.
  template <typename Visit>
  void for_each_outcome(Visit visit) const {
    const bool is_running = running_.connection != nullptr;
    methods_.for_each_outcome(is_running ? std::optional(running_.method) : std::nullopt, visit);
  }

  Disposition on_announcement(Connection& connection, const IncomingRequest& request,
                              wire::MessageShape shape) override;
  absl::StatusOr<Destination> place_body(Connection& connection, const IncomingRequest& request,
                                         std::size_t size) override;
  void refuse_body(Connection& connection, const IncomingRequest& request,
                   const absl::Status& status) override {
    refuse(connection, request, status);
  }
  void on_request(Connection& connection, const IncomingRequest& request) override;

  Scheduler& scheduler() { return scheduler_; }
  CallContext& context() { return context_; }
  SessionRegistry& sessions() { return sessions_; }
  std::uint64_t requests_handled() const { return requests_handled_; }
  std::size_t pending_requests() const { return deferred_.used(); }
  /// Whether a handler is running or has deferred its request.
  bool has_unanswered_request() const {
    return running_.connection != nullptr || pending_requests() != 0;
  }

  void trim() { std::exchange(spare_states_, {}); }

  /// Moves the running handler's request into a heap-allocated `RequestState`, so that it can be
  /// answered later. `payload_bytes` counts against the peer's share of memory.
  RequestState* defer(std::size_t payload_bytes);

  /// Each of these methods answers a request, and so consumes its state. `respond_with_checks` and
  /// `fail_running` answer the request of the running handler.
  void respond_with_checks(Callee& callee, Bytes payload, MsgBuf* buffer);
  void fail_running(const absl::Status& error, Execution execution);
  /// `payload` and `buffer` are used only if `status` is OK.
  void answer_deferred(RequestState& state, const absl::Status& status, Execution execution,
                       Bytes payload = {}, MsgBuf* buffer = nullptr);

  /// Any thread.
  void log_exception(const std::exception_ptr& exception, MethodId method, Time now);

 private:
  /// Returns the latest time at which the request may start, or nothing if it has been refused or
  /// sent back to its caller.
  std::optional<Time> admit(Connection& connection, const IncomingRequest& request, bool is_short);
  std::string_view exceeded_limit(PeerId peer, std::size_t bytes) const;
  /// Whether `admit` would refuse no peer for expecting a long response of this size.
  bool has_room_for_response(std::size_t bytes) const;
  std::nullopt_t refuse(Connection& connection, const IncomingRequest& request,
                        const absl::Status& status);
  /// Counts a request that was refused, whether on arrival or after it was queued.
  void count_refusal(const absl::Status& status);

  /// The slow path of `on_request`, for the request in `running_`. It checks admission, queues the
  /// request or times its handler, and enables the method's fast path if the handler is quick.
  void dispatch_with_checks(Bytes payload, MsgBuf* buffer, RequestAttachments* attachments);
  RequestState* defer_with(RequestAttachments& attachments, std::size_t payload_bytes);
  void run(Handler& handler, RequestState& state, Bytes payload, MsgBuf* buffer);

  bool holds_for_stream(RequestState& state, const absl::Status& status, Execution execution,
                        Bytes payload, MsgBuf* buffer);
  bool may_hold_answer(PeerId peer, std::size_t bytes) const;
  void notify_observers(const RequestState& state, RequestExtras& extras, absl::Status outcome,
                        std::size_t payload_bytes);
  /// Recycles the state of a deferred request. Returns the callee that waits for the answer, or
  /// null if the request was abandoned. The state stays readable until the next `defer`.
  Callee* release_deferred(RequestState& state);
  absl::StatusCode send_response(Callee& callee, const RequestState& state, Bytes payload,
                                 MsgBuf* buffer, const OutboundParts& parts);

  void on_unanswered(const std::exception_ptr& exception);
  void update_pressure();

  CallContext& context_;
  MethodTable methods_;
  /// The request of the running inline handler. Its `connection` is null once the request has been
  /// answered or deferred.
  RequestState running_;
  bool refuses_clients_ = false;
  /// Cleared if the running handler defers its request, or gives a long response.
  bool was_answered_short_ = false;
  FairQuota deferred_;
  std::uint64_t requests_handled_ = 0;
  SessionRegistry& sessions_;
  std::vector<std::unique_ptr<RequestState>> spare_states_;
  Scheduler scheduler_;
  ForkSafeMutex log_mutex_;
  std::map<MethodId, LogLimiter> exception_logs_;
};

}  // namespace rpc::detail
