#include "tests/scenarios/ledger.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rpc::test::scenarios {
namespace {

/// Timers are coarse, and an endpoint reads its clock once for a whole pass.
constexpr Duration kDeadlineSlack = 1ms;

std::uint64_t response_seed(const CallRecord& call) {
  return call.index + (std::uint64_t{1} << 32);
}

Cause planned_cause(Plan plan) {
  switch (plan) {
    case Plan::kAnswerTooMuch:
      return Cause::kMessageTooLarge;
    case Plan::kFail:
      return Cause::kApplication;
    case Plan::kDrop:
      return Cause::kRequestDropped;
    case Plan::kThrow:
      return Cause::kHandlerThrew;
    case Plan::kUnknownMethod:
      return Cause::kUnknownMethod;
    default:
      return Cause::kNone;
  }
}

/// What docs/failures.md says of the handler, for the causes that leave no choice.
std::optional<Execution> promised_execution(Cause cause) {
  switch (cause) {
    case Cause::kNone:
    case Cause::kApplication:
    case Cause::kRequestDropped:
    case Cause::kHandlerThrew:
      return Execution::kExecuted;
    case Cause::kUnknownMethod:
    case Cause::kSessionClosed:
    case Cause::kPeerUnreachable:
      return Execution::kNotExecuted;
    default:
      return std::nullopt;
  }
}

}  // namespace

Buffer CallRecord::request() const {
  Buffer bytes(request_bytes);
  std::memcpy(bytes.data(), &index, sizeof(index));
  fill_pattern(std::span(bytes).subspan(kLeastRequestBytes), index);
  return bytes;
}

Buffer CallRecord::response() const { return pattern(response_bytes, response_seed(*this)); }

bool CallRecord::is_answered(Cause cause, Execution execution) const {
  return cause == Cause::kNone ||
         (cause == Cause::kMessageTooLarge && execution == Execution::kExecuted &&
          plan != Plan::kAnswerTooMuch);
}

Ledger::Ledger(Stage& stage)
    : stage_(stage),
      faults_(stage.peer_timeout, stage.is_gentle ? Duration::max() : stage.peer_timeout / 2) {}

CallRecord& Ledger::add(CallRecord call) {
  call.index = static_cast<std::uint32_t>(calls_.size());
  ++pending_;
  return calls_.emplace_back(std::move(call));
}

void Ledger::refused(CallRecord& call, Cause cause, Time now) {
  stage_.note("call ", call.index, " is refused: ", to_string(cause));
  stage_.count("refused");
  stage_.require(faults_.explains_refusal(*call.session, cause, now), "call ", call.index,
                 " was refused with ", to_string(cause), ", which nothing explains");
  call.response_buffer = {};
  call.was_refused = true;
  --pending_;
}

CallRecord* Ledger::identify(Bytes payload) {
  std::uint32_t index = 0;
  const bool has_index = payload.size() >= sizeof(index);
  if (has_index) std::memcpy(&index, payload.data(), sizeof(index));
  if (!has_index || index >= calls_.size()) {
    stage_.require(false, "a handler got a request that nobody made");
    return nullptr;
  }
  return &calls_[index];
}

const CallRecord* Ledger::executed(Bytes payload, std::optional<Duration> time_left,
                                   std::string_view address, Time now) {
  CallRecord* const found = identify(payload);
  if (found == nullptr) return nullptr;
  CallRecord& call = *found;
  stage_.note("call ", call.index, " runs");
  stage_.require(++call.executions == 1, "call ", call.index, " ran twice");
  stage_.require(!call.was_refused && !call.said_not_executed, "call ", call.index,
                 " ran after its caller was told that it would not");
  stage_.require(call.session->peer == address, "call ", call.index, " ran on the wrong host");
  stage_.require(payload.size() == call.request_bytes &&
                     is_pattern(payload.subspan(CallRecord::kLeastRequestBytes), call.index),
                 "call ", call.index, " has the wrong request");
  // Time on the wire is not counted, so the handler may be given more than is really left.
  stage_.require(time_left
                     ? call.deadline != kNever && *time_left <= call.deadline - call.started_at &&
                           *time_left + kDeadlineSlack >= call.deadline - now
                     : call.deadline == kNever,
                 "call ", call.index, " reached its handler with the wrong deadline");
  return &call;
}

void Ledger::completed(CallRecord& call, const Outcome& outcome, Time now, Time free_since) {
  const auto check = [&](bool holds, std::string_view what) {
    stage_.require(holds, "call ", call.index, " ", what, " (", outcome.status.message(), ")");
  };
  stage_.note("call ", call.index, " ends ", to_string(outcome.cause), "/",
              to_string(outcome.execution));
  stage_.count(to_string(outcome.cause));
  stage_.count(to_string(outcome.execution));
  check(++call.completions == 1 && !call.was_refused, "completed twice");
  --pending_;

  call.said_not_executed = outcome.execution == Execution::kNotExecuted;
  check(!call.said_not_executed || call.executions == 0, "ran, but is said not to have");
  check(outcome.execution != Execution::kExecuted || call.executions != 0,
        "is said to have run, but did not");
  check(outcome.status.ok() == (outcome.cause == Cause::kNone), "has a status with no cause");
  check(explains(call, outcome, now), "ended in a way that nothing explains");
  check(promised_execution(outcome.cause).value_or(outcome.execution) == outcome.execution,
        "has an execution that its cause rules out");
  check(now - kDeadlineSlack - call.report_delay <= std::max(call.deadline, free_since),
        "outlived its deadline");
  check(outcome.payload.size() ==
                (call.is_answered(outcome.cause, outcome.execution) ? call.response_bytes : 0) &&
            is_pattern(outcome.payload, response_seed(call)),
        "has the wrong response");
  const std::size_t megabytes = (call.request_bytes + call.response_bytes) >> 20;
  if (megabytes != 0 && outcome.status.ok()) stage_.count("megabytes", megabytes);

  if (call.is_buffer_too_small()) {
    check(!outcome.status.ok(), "passed, though its response did not fit");
    stage_.count("too small a buffer");
  }
  call.response_buffer = {};
}

void Ledger::session_ended(SessionEnd& session, Cause cause, Time now) {
  stage_.require(faults_.explains_session_end(session, cause, now), "a session of ", session.host,
                 " with ", session.peer, " ended with ", to_string(cause),
                 ", which nothing explains");
  session.ended_with = cause;
  // The host's clock may be ahead of the faults that lose its notice.
  faults_.add(
      {.kind = FaultKind::kSessionEnded, .session = &session, .from = stage_.network().now()});
}

bool Ledger::explains(const CallRecord& call, const Outcome& outcome, Time now) const {
  const Cause cause = outcome.cause;
  if (call.cargo.explains(cause, outcome.execution)) return true;
  if (cause == Cause::kMessageTooLarge && call.is_buffer_too_small()) return true;
  if (cause == Cause::kCancelled) return call.was_cancelled;
  if (cause == Cause::kDeadlineExceeded) {
    // An endpoint that is being destroyed cannot be asked the time, and may be ahead of `now`.
    const bool is_destroyed = faults_.has_fault(FaultKind::kDown, call.session->host, now, now);
    return now + (is_destroyed ? kDeadlineSlack : Duration::zero()) >= call.deadline;
  }
  // A call without a deadline is held back instead.
  if (cause == Cause::kOverloaded && call.deadline != kNever) return true;
  return cause == planned_cause(call.plan) ||
         faults_.explains_session_end(*call.session, cause, now);
}

void Ledger::audit() {
  for (const CallRecord& call : calls_) {
    stage_.require(call.was_refused || call.completions == 1, "call ", call.index, " never ended");
  }
  stage_.audit_memory();
}

}  // namespace rpc::test::scenarios
