#include "tests/scenarios/scenario.h"

#include <string_view>
#include <utility>

#include "tests/scenarios/cast.h"
#include "tests/scenarios/ledger.h"
#include "tests/scenarios/mischief.h"
#include "tests/scenarios/stage.h"
#include "tests/scenarios/workload.h"

namespace rpc::test::scenarios {
namespace {

constexpr std::int64_t kMaxMessageBytes = 30'000;

/// The handshakes take longer than all the rest of a scenario, and far longer with certificates.
std::string_view security_of(std::uint64_t seed) {
  if (seed % 48 == 3) return "certificate";
  return seed % 8 == 5 ? "psk" : "auto";
}

class Scenario {
 public:
  explicit Scenario(ScenarioOptions options)
      : options_(std::move(options)),
        stage_(options_.seed, options_.trace, security_of(options_.seed)) {
    for (std::uint64_t count = 2 + stage_.dice.below(3); count != 0; --count) {
      lower_some_bounds(stage_, cast_.emplace_back(any_member(stage_, kMaxMessageBytes)),
                        ledger_.faults());
      stage_.maybe_add_direct_transfers(cast_.back().host);
    }
    stage_.network().set_filter([this](const sim::Datagram& datagram) { return watch(datagram); });
  }

  Verdict run() {
    return workload_.judge([this] { play(); });
  }

 private:
  void play() {
    for (Member& member : cast_) workload_.start(member);
    for (std::uint64_t storms = 1 + stage_.dice.below(2); storms != 0; --storms) storm();
    workload_.wind_down();
    finish_calls("once the faults had stopped");
    check_old_sessions();
    close_everything();
    check_new_sessions();
  }

  void storm() {
    Dice& dice = stage_.dice;
    const Duration length = stage_.is_gentle ? stage_.peer_timeout / 4 : 3 * stage_.peer_timeout;
    const Time end = stage_.network().now() + length;
    const auto time_left = [&] { return end - stage_.network().now(); };
    // Actions must often come close enough together to meet each other's packets.
    const Duration usual_gap = 4 * stage_.network_options.base_rtt + 20us;
    const double fault_share = dice.one_of({0.05, 0.2, 0.4});
    for (std::uint64_t steps = 5 + dice.below(50); steps != 0 && time_left() > 0s; --steps) {
      if (dice.chance(fault_share)) {
        mischief_.strike(time_left());
      } else {
        workload_.act(dice.pick(cast_));
      }
      const Duration gap = dice.chance(0.85) ? dice.up_to(usual_gap) : dice.any_scale(length);
      stage_.run_for(std::min(gap, time_left()));
    }
    stage_.run_for(dice.chance(0.5) ? time_left() : dice.any_scale(time_left()));
    mischief_.relent();
    const Duration calm = dice.chance(0.3) ? dice.up_to(3s) : 0s;
    stage_.run_for(time_left() + stage_.peer_timeout / 2 + calm);
  }

  void finish_calls(std::string_view when) {
    const auto is_done = [&] { return workload_.is_idle(); };
    const bool finished = stage_.run_until(is_done, 10 * stage_.peer_timeout + 10s);
    stage_.require(finished, ledger_.pending(), " calls made no progress ", when);
  }

  void check_old_sessions() {
    for (Member& member : cast_) {
      for (const KnownSession& known : std::vector(member.sessions)) {
        if (known.session.status().ok()) workload_.plain_call(member, known.session);
      }
    }
    finish_calls("on sessions that had survived");
    stage_.run_for(2 * stage_.peer_timeout + 2s);
    workload_.check_nothing_is_left();
  }

  void close_everything() {
    for (Member& member : cast_) {
      for (const KnownSession& known : member.sessions) workload_.close(member, known.session);
      member.calls.clear();
    }
    stage_.run_for(62 * stage_.peer_timeout);
    for (Member& member : cast_) {
      stage_.require(member.endpoint()->counters().open_sessions == 0, member.address(),
                     " has a session that will not close");
      for (const KnownSession& known : std::exchange(member.sessions, {})) {
        stage_.require(known.has_ended, member.address(), " was not told of a session's end");
      }
    }
  }

  void check_new_sessions() {
    // Each host now needs two sessions, which even the lowest bound allows.
    for (const Member& member : cast_) {
      ledger_.faults().end(FaultKind::kSessionLimit, stage_.network().now(), member.address());
    }
    stage_.run_for(1ms);
    for (std::size_t index = 0; index < cast_.size(); ++index) {
      Member& member = cast_[index];
      workload_.plain_call(member, workload_.connect(member, cast_[(index + 1) % cast_.size()]));
      finish_calls("on a new session");
    }
  }

  bool watch(const sim::Datagram& datagram) {
    stage_.record(datagram);
    mischief_.overhear(datagram);
    return !options_.tamper || options_.tamper(stage_.network(), datagram);
  }

  ScenarioOptions options_;
  Stage stage_;
  Ledger ledger_{stage_};
  Cast cast_;
  Workload workload_{stage_, ledger_, cast_};
  Mischief mischief_{stage_, ledger_.faults(), cast_, workload_};
};

}  // namespace

Verdict run_scenario(ScenarioOptions options) { return Scenario(std::move(options)).run(); }

}  // namespace rpc::test::scenarios
