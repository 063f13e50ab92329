// Admission control: whether a Dispatcher accepts a request, refuses it, or sends it back for its
// caller to retry.
#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/dispatcher.h"

namespace rpc::detail {

RequestSink::Disposition Dispatcher::on_announcement(Connection& connection,
                                                     const IncomingRequest& request,
                                                     wire::MessageShape shape) {
  if (!admit(connection, request, /*is_short=*/false)) return Disposition::kAnswered;
  if (request.deadline != kNever &&
      connection.callee().sheds_request(shape.bulk_bytes,
                                        request.deadline - context_.clock.now())) {
    refuse(connection, request, shed_by_callee());
    return Disposition::kAnswered;
  }
  const bool is_placed = shape.has(wire::kHasBody) && methods_.at(request.method).placer != nullptr;
  return is_placed ? Disposition::kToBePlaced : Disposition::kIntoPool;
}

absl::StatusOr<Destination> Dispatcher::place_body(Connection& connection,
                                                   const IncomingRequest& request,
                                                   std::size_t size) {
  // Copy the pointer, since the placer may replace its own method. The method may also have been
  // replaced since the request was announced.
  const std::shared_ptr<const BodyPlacer> placer = methods_.at(request.method).placer;
  if (placer == nullptr) return Destination();
  absl::StatusOr<Destination> destination;
  try {
    destination = (*placer)({request.method, request.payload, size, request.attachments->metadata,
                             to_session(sessions_.handle_of(connection))});
  } catch (...) {
    log_exception(std::current_exception(), request.method, context_.clock.now());
    return unanswered(/*has_thrown=*/true);
  }
  if (!destination.ok()) return with_cause(Cause::kRejected, destination.status());
  if (destination->empty() || destination->size() >= size) return destination;
  return make_status(
      Cause::kMessageTooLarge,
      concat("the request's body has ", size, " bytes, but its place holds ", destination->size()));
}

std::optional<Time> Dispatcher::admit(Connection& connection, const IncomingRequest& request,
                                      bool is_short) {
  const Time now = context_.clock.now();
  if (request.deadline <= now) return refuse(connection, request, deadline_exceeded());
  const bool is_turned_away = refuses_clients_ && !connection.link().is_initiator();
  if (const Cause closing = is_turned_away ? Cause::kShuttingDown : connection.closing();
      closing != Cause::kNone) {
    return refuse(
        connection, request,
        make_status(closing, closing == Cause::kShuttingDown ? "it is shutting down"
                                                             : "it is closing the session"));
  }
  ServedMethod* const method = methods_.find(request.method);
  if (method == nullptr) return refuse(connection, request, unknown_method(request.method));

  Callee& callee = connection.callee();
  const PeerId peer = connection.link().peer();
  const bool has_deadline = request.deadline != kNever;
  // A long request is not charged here, since it waits for its memory in the receive budget.
  std::size_t bytes = is_short ? request.payload.size() + method->response_bytes : 0;
  if (request.attachments != nullptr && request.attachments->opens_stream) {
    bytes += StreamFlow::memory_for(wire::StreamOffset::kInitialWindow);
  }
  const std::string_view setting = exceeded_limit(peer, bytes);
  if (!setting.empty()) {
    if (has_deadline) {
      return refuse(connection, request,
                    make_status(Cause::kOverloaded, concat("this caller has all of its ", setting,
                                                           " that it can get")));
    }
    is_short ? callee.return_call(request.key, setting, request.method, request.payload)
             : callee.return_call(request.key, setting);
    return std::nullopt;
  }

  if (has_deadline && method->response_bytes != 0 &&
      callee.sheds_response(method->response_bytes, request.deadline - now)) {
    return refuse(connection, request, shed_by_callee());
  }
  const std::optional<Time> start_by = scheduler_.start_by(*method, peer, request.deadline);
  return start_by ? start_by : refuse(connection, request, shed_by_callee());
}

// Returns the name of the setting that stops `peer` from having another request of `bytes`, or an
// empty string if there is room.
std::string_view Dispatcher::exceeded_limit(PeerId peer, std::size_t bytes) const {
  if (!deferred_.has_room(peer)) return "max_pending_requests";
  if (bytes > MemoryShares::kTinyBytes && !context_.memory.has_room(peer, bytes))
    return "memory_limit_bytes";
  return {};
}

bool Dispatcher::has_room_for_response(std::size_t bytes) const {
  // A response or two may follow the last check that passes, so they must be too small to matter.
  constexpr std::size_t kModestBytes = 64 << 10;
  return bytes == 0 || (bytes <= kModestBytes && context_.memory.has_room_for_all() &&
                        !context_.outbound_responses.may_shed(context_.clock.now()));
}

std::nullopt_t Dispatcher::refuse(Connection& connection, const IncomingRequest& request,
                                  const absl::Status& status) {
  count_refusal(status);
  if (ServedMethod* const method = methods_.find(request.method))
    method->tally.count(status.code());
  connection.callee().fail(request.key, status, Execution::kNotExecuted);
  return std::nullopt;
}

void Dispatcher::count_refusal(const absl::Status& status) {
  ++context_.counters.requests_refused;
  if (status == shed_by_callee()) ++context_.counters.requests_shed;
}

}  // namespace rpc::detail
