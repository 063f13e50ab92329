// What the applications of a scenario do: call, answer, cancel, connect and close.
#pragma once

#include <absl/functional/any_invocable.h>

#include "tests/scenarios/cast.h"
#include "tests/scenarios/ledger.h"
#include "tests/scenarios/stage.h"

namespace rpc::test::scenarios {

/// What kinds of call are made.
struct Mix {
  /// The share of calls that are deferred or slow. Calls that are planned to fail follow it.
  double unusual_share = 0.3;
  Duration longest_deferral = {};
  /// The share of messages that are within a factor of two of `max_message_bytes`.
  double large_share = 0.05;
  /// The share of the others that take several packets.
  double medium_share = 0.2;
  /// The share of calls that have bodies or a stream.
  double cargo_share = 0.25;
};

class Workload {
 public:
  Workload(Stage& stage, Ledger& ledger, Cast& cast)
      : stage_(stage),
        ledger_(ledger),
        cast_(cast),
        mix_{.longest_deferral = 2 * stage.peer_timeout} {}

  void set_mix(const Mix& mix) { mix_ = mix; }

  /// Runs `play`, ends every endpoint, and audits the ledger.
  Verdict judge(absl::FunctionRef<void()> play);

  /// Starts the member's endpoint, or starts it again.
  void start(Member& member);

  /// Does something at random. Callbacks and handlers do so too, until `wind_down`.
  void act(Member& member);
  void wind_down() { is_winding_down_ = true; }

  Session connect(Member& from, const Member& to);
  void close(const Member& member, const Session& session);

  void random_call(Member& member, const Session& session, std::optional<Duration> timeout);
  /// Cancels one of the member's latest calls, which may have ended.
  void cancel(Member& member);

  /// A large call that is answered at once.
  void plain_call(Member& member, const Session& session);

  /// Whether every call has ended, and every request has been answered.
  bool is_idle() const;
  /// Checks that the endpoints hold nothing for any call, and tallies their counters.
  void check_nothing_is_left();

 private:
  /// Crashes every host, while the parts that their last callbacks need still exist.
  void crash_all();

  Session any_session(Member& member);
  void drop_handles(Member& member, const Session& session);
  SessionEnd& end_of(const Member& member, const Session& session, bool is_accepted = false);
  std::size_t any_size(const Member& member);
  CallRecord any_call(const Member& member);
  void call(Member& member, const Session& session, SessionEnd& end, CallRecord planned,
            std::optional<Duration> timeout, absl::AnyInvocable<void()> then = nullptr);
  void react(Member& member);

  void handle(Member& member, Request& request);
  absl::AnyInvocable<void()> defer(Member& member, Request& request, const CallRecord& call);
  void answer(const Member& member, Request& request, const CallRecord& call);
  void on_event(Member& member, const SessionEvent& event);

  /// In the endpoint's pool, or in the application's own memory.
  MsgBuf any_buffer(const Member& member, Bytes bytes);

  Stage& stage_;
  Ledger& ledger_;
  Cast& cast_;
  Mix mix_;
  bool is_winding_down_ = false;
};

}  // namespace rpc::test::scenarios
