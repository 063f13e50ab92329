// The record of every call, and the rules that each must keep.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "librpc/rpc.h"
#include "tests/scenarios/cargo.h"
#include "tests/scenarios/fault_log.h"
#include "tests/scenarios/stage.h"
#include "tests/support/pattern.h"

namespace rpc::test::scenarios {

/// What the callee does with a request.
enum class Plan : std::uint8_t {
  kAnswer,
  kAnswerLater,
  kAnswerSlowly,
  kCallBackFirst,
  kAnswerTooMuch,
  kFail,
  kDrop,
  kThrow,
  kUnknownMethod,
};

struct CallRecord {
  /// A request starts with its call's index.
  static constexpr std::size_t kLeastRequestBytes = sizeof(std::uint32_t);

  Buffer request() const;
  Buffer response() const;
  bool is_buffer_too_small() const {
    return !response_buffer.empty() && response_buffer.size() < response_bytes;
  }
  /// Whether its response came, even if that did not fit the caller's memory.
  bool is_answered(Cause cause, Execution execution) const;

  std::uint32_t index = 0;
  Plan plan = Plan::kAnswer;
  std::size_t request_bytes = kLeastRequestBytes;
  std::size_t response_bytes = 0;
  SessionEnd* session = nullptr;
  Time started_at = {};
  Time deadline = kNever;
  /// How much later than other calls it may be reported.
  Duration report_delay = {};
  /// One piece or none, which is lent until the call ends.
  Destination response_buffer = {};
  Cargo cargo = {};

  bool was_refused = false;
  bool was_cancelled = false;
  bool said_not_executed = false;
  int executions = 0;
  int completions = 0;
};

/// What a `Response` says. Only the library can make one of those.
struct Outcome {
  Cause cause = Cause::kNone;
  Execution execution = Execution::kExecuted;
  Bytes payload = {};
  absl::Status status = {};
};

class Ledger {
 public:
  explicit Ledger(Stage& stage);

  FaultLog& faults() { return faults_; }

  CallRecord& add(CallRecord call);
  std::size_t size() const { return calls_.size(); }
  std::size_t pending() const { return pending_; }

  void refused(CallRecord& call, Cause cause, Time now);
  /// Each is null if the request is none that was made.
  CallRecord* identify(Bytes payload);
  const CallRecord* executed(Bytes payload, std::optional<Duration> time_left,
                             std::string_view address, Time now);
  /// `free_since` is the end of the caller's latest stall.
  void completed(CallRecord& call, const Outcome& outcome, Time now, Time free_since = {});
  void session_ended(SessionEnd& session, Cause cause, Time now);

  /// Checks what can only be known when all is over.
  void audit();

 private:
  bool explains(const CallRecord& call, const Outcome& outcome, Time now) const;

  Stage& stage_;
  FaultLog faults_;
  std::deque<CallRecord> calls_;
  std::size_t pending_ = 0;
};

}  // namespace rpc::test::scenarios
