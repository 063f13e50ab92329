#include "tests/scenarios/ledger.h"

#include <cstdint>
#include <string>
#include <utility>

#include "tests/support/catch.h"

namespace rpc::test::scenarios {
namespace {

/// A ledger with one connected session from "a" to "b". Times are in peer timeouts.
class LedgerFixture {
 protected:
  static std::uint64_t harsh_seed() {
    std::uint64_t seed = 1;
    while (Stage(seed, nullptr).is_gentle) ++seed;
    return seed;
  }

  Time at(double timeouts) const {
    return Time(std::chrono::duration_cast<Duration>(timeouts * stage.peer_timeout));
  }

  std::pair<SessionEnd*, SessionEnd*> open(double time) {
    FaultLog& faults = ledger.faults();
    SessionEnd& initiator = faults.add_session(
        {.host = "a", .peer = "b", .opened_at = at(time), .has_connected = true});
    SessionEnd& acceptor = faults.add_session({.host = "b",
                                               .peer = "a",
                                               .is_accepted = true,
                                               .opened_at = at(time),
                                               .has_connected = true});
    FaultLog::pair(initiator, acceptor);
    return {&initiator, &acceptor};
  }

  void add(FaultKind kind, const char* host, double from, double until, const char* peer = "") {
    ledger.faults().add(
        {.kind = kind, .host = host, .peer = peer, .from = at(from), .until = at(until)});
  }

  /// Each of these returns whether the ledger accepts it.
  bool fails(Cause cause, double from, double until,
             Execution execution = Execution::kNotExecuted) {
    CallRecord& call = ledger.add({.session = session, .started_at = at(from)});
    ledger.completed(call,
                     {.cause = cause, .execution = execution, .status = absl::UnknownError("")},
                     at(until));
    return take_violation().empty();
  }

  bool is_refused(Cause cause, double time) {
    ledger.refused(ledger.add({.session = session}), cause, at(time));
    return take_violation().empty();
  }

  bool ends(SessionEnd& end, Cause cause, double time) {
    ledger.session_ended(end, cause, at(time));
    return take_violation().empty();
  }

  std::string take_violation() { return std::exchange(stage.verdict.violation, {}); }

  Stage stage{harsh_seed(), nullptr};
  Ledger ledger{stage};
  std::pair<SessionEnd*, SessionEnd*> ends_of_session = open(10);
  SessionEnd* session = ends_of_session.first;
  SessionEnd* other_end = ends_of_session.second;
};

TEST_CASE_METHOD(LedgerFixture, "loss alone explains no failure", "[ledger]") {
  add(FaultKind::kHeavyLoss, "", 0, 100);
  for (int value = 1; value <= static_cast<int>(Cause::kSettingsMismatch); ++value) {
    const auto cause = static_cast<Cause>(value);
    INFO(to_string(cause));
    CHECK_FALSE(fails(cause, 20, 22));
    CHECK_FALSE(is_refused(cause, 22));
    CHECK_FALSE(ends(*open(10).first, cause, 22));
  }
}

TEST_CASE_METHOD(LedgerFixture, "a brief restart excuses only a handshake that it leaves no time",
                 "[ledger]") {
  const auto is_excused = [&](double opened_at) {
    const SessionEnd dialing{.host = "a", .peer = "b", .opened_at = at(opened_at)};
    return ledger.faults().explains_session_end(dialing, Cause::kPeerUnreachable,
                                                at(opened_at + 1));
  };
  add(FaultKind::kDown, "b", 20.6, 20.7);
  CHECK(is_excused(20));
  CHECK_FALSE(is_excused(20.5));
  CHECK_FALSE(is_excused(21));
}

TEST_CASE_METHOD(LedgerFixture, "an undone handshake and an outage add up", "[ledger]") {
  const SessionEnd dialing{.host = "a", .peer = "b", .opened_at = at(20)};
  const auto is_excused = [&] {
    return ledger.faults().explains_session_end(dialing, Cause::kPeerUnreachable, at(21));
  };
  add(FaultKind::kSendsRefused, "b", 20.6, 20.9);
  add(FaultKind::kDeviceError, "b", 20.05, 20.05);
  CHECK_FALSE(is_excused());
  add(FaultKind::kDeviceError, "b", 20.15, 20.15);
  CHECK(is_excused());
}

TEST_CASE_METHOD(LedgerFixture, "silence needs a long outage, there and then", "[ledger]") {
  add(FaultKind::kPartition, "b", 20, 21, "a");
  CHECK(fails(Cause::kPeerSilent, 20, 21));
  CHECK_FALSE(fails(Cause::kPeerSilent, 15, 19));
  CHECK_FALSE(fails(Cause::kPeerSilent, 24, 25));
  for (const Cause cause : {Cause::kPeerRestarted, Cause::kPeerUnreachable,
                            Cause::kTransportStalled, Cause::kSettingsMismatch}) {
    CHECK_FALSE(fails(cause, 20, 21));
  }

  add(FaultKind::kPartition, "a", 30, 31, "c");
  add(FaultKind::kPause, "c", 30, 31);
  CHECK_FALSE(fails(Cause::kPeerSilent, 30, 31));

  add(FaultKind::kPause, "b", 40, 40.3);
  add(FaultKind::kPartition, "a", 40.1, 40.4, "b");
  CHECK_FALSE(fails(Cause::kPeerSilent, 40, 41));
  add(FaultKind::kPause, "b", 40.6, 40.8);
  CHECK(fails(Cause::kPeerSilent, 40, 41));
}

TEST_CASE_METHOD(LedgerFixture, "a device's fault explains only its host's failures", "[ledger]") {
  const auto [kind, cause] =
      GENERATE(std::pair(FaultKind::kDeviceError, Cause::kTransportFailed),
               std::pair(FaultKind::kSendsRefused, Cause::kTransportStalled));
  add(kind, "a", 5, 6);
  add(kind, "b", 20, 21);
  CHECK_FALSE(fails(cause, 20, 21));
  add(kind, "a", 20, 21);
  CHECK(fails(cause, 20, 21));
}

TEST_CASE_METHOD(LedgerFixture, "a crash explains a restart of older sessions", "[ledger]") {
  add(FaultKind::kDown, "b", 5, 6);
  add(FaultKind::kDown, "c", 15, 16);
  CHECK_FALSE(fails(Cause::kPeerRestarted, 20, 21));
  add(FaultKind::kDown, "b", 22, 23);
  CHECK(fails(Cause::kPeerRestarted, 30, 31));
  CHECK_FALSE(fails(Cause::kShuttingDown, 30, 31));
  add(FaultKind::kShutdown, "b", 22, 22);
  CHECK(fails(Cause::kShuttingDown, 30, 31));
}

TEST_CASE_METHOD(LedgerFixture, "a peer that gave up explains a restart", "[ledger]") {
  add(FaultKind::kPause, "a", 20, 22);
  CHECK(ends(*open(10).second, Cause::kPeerSilent, 21));
  CHECK_FALSE(fails(Cause::kPeerRestarted, 30, 31));
  CHECK(ends(*other_end, Cause::kPeerSilent, 21));
  CHECK(fails(Cause::kPeerRestarted, 30, 31));
}

TEST_CASE_METHOD(LedgerFixture, "a close explains only its own session's end", "[ledger]") {
  ledger.faults().add({.kind = FaultKind::kClose, .session = open(10).second});
  CHECK_FALSE(fails(Cause::kSessionClosed, 20, 21));
  ledger.faults().add({.kind = FaultKind::kClose, .session = other_end});
  CHECK(fails(Cause::kSessionClosed, 20, 21));
  CHECK_FALSE(fails(Cause::kSessionClosed, 20, 21, Execution::kUnknown));
  CHECK(ends(*other_end, Cause::kSessionClosed, 21));
  CHECK_FALSE(fails(Cause::kPeerRestarted, 20, 21));
}

TEST_CASE_METHOD(LedgerFixture, "a failed session refuses calls for its reason", "[ledger]") {
  add(FaultKind::kPause, "b", 20, 22);
  CHECK_FALSE(is_refused(Cause::kPeerSilent, 90));
  CHECK(ends(*session, Cause::kPeerSilent, 21));
  CHECK(is_refused(Cause::kPeerSilent, 90));
  CHECK_FALSE(is_refused(Cause::kPeerRestarted, 90));
}

TEST_CASE_METHOD(LedgerFixture, "a bound explains overload only while it is reached", "[ledger]") {
  add(FaultKind::kCallLimit, "a", 30, 30);
  add(FaultKind::kSessionLimit, "b", 0, 100);
  CHECK_FALSE(fails(Cause::kOverloaded, 22, 31));
  CHECK(is_refused(Cause::kOverloaded, 30));
  CHECK_FALSE(is_refused(Cause::kOverloaded, 20));
  CHECK_FALSE(ends(*session, Cause::kOverloaded, 20));
}

TEST_CASE_METHOD(LedgerFixture, "a call must end soon after its deadline", "[ledger]") {
  const auto end_late = [&](Duration lateness, Duration report_delay) {
    CallRecord& call = ledger.add({.session = session,
                                   .started_at = at(20),
                                   .deadline = at(22),
                                   .report_delay = report_delay});
    ledger.completed(call,
                     {.cause = Cause::kDeadlineExceeded,
                      .execution = Execution::kNotExecuted,
                      .status = absl::DeadlineExceededError("")},
                     call.deadline + lateness);
    return take_violation();
  };
  CHECK(end_late(1000us, 0us).empty());
  CHECK_THAT(end_late(1001us, 0us), has_text("outlived its deadline"));
  CHECK(end_late(1300us, 300us).empty());
  CHECK_THAT(end_late(1301us, 300us), has_text("outlived its deadline"));
}

TEST_CASE_METHOD(LedgerFixture, "a call may run once, with the time that it has", "[ledger]") {
  const CallRecord& call =
      ledger.add({.session = session, .started_at = at(20), .deadline = at(22)});
  const auto run = [&](double timeouts_left) {
    ledger.executed(call.request(), at(timeouts_left).time_since_epoch(), "b", at(21));
    return take_violation();
  };
  SECTION("twice") {
    CHECK(run(1).empty());
    CHECK_THAT(run(1), has_text("ran twice"));
  }
  SECTION("with too little time") { CHECK_THAT(run(0.5), has_text("wrong deadline")); }
  SECTION("with too much time") { CHECK_THAT(run(3), has_text("wrong deadline")); }
}

}  // namespace
}  // namespace rpc::test::scenarios
