#include "tests/scenarios/long_scenario.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tests/scenarios/cast.h"
#include "tests/scenarios/ledger.h"
#include "tests/scenarios/mischief.h"
#include "tests/scenarios/stage.h"
#include "tests/scenarios/workload.h"

namespace rpc::test::scenarios {
namespace {

/// The period of a clock that counts microseconds in 32 bits.
constexpr Duration kClockPeriod = std::chrono::microseconds(std::int64_t{1} << 32);
/// Long enough that the faults, and the slow handlers of a deep queue, never add up to half of it.
constexpr Duration kPeerTimeout = 60s;
constexpr Duration kLongestFault = 200ms;
/// The largest message needs hours if every packet is delayed and the window is at its least.
constexpr Duration kLongestWait = 24h;

/// Each round has its own mix and depth. Those of the first half follow each other without a
/// break, since an idle session may start its per-slot state afresh.
constexpr std::uint64_t kRounds = 40;

/// Seeds take turns. There are five turns and four shapes, so each shape meets each kind.
constexpr std::array<std::string_view, 5> kSecurities = {"certificate", "psk", "auto", "auto",
                                                         "auto"};

class LongScenario {
 public:
  explicit LongScenario(const LongScenarioOptions& options)
      : options_(options),
        stage_(options.seed, options.trace, kSecurities[options.seed % kSecurities.size()],
               kPeerTimeout) {
    for (int side = 0; side < 2; ++side) {
      Member& member = cast_.emplace_back(any_member(stage_, options.max_message_bytes));
      member.options.settings["slots"] = std::to_string(options.slots);
      member.options.settings["packing"] = options.packing ? "on" : "off";
    }
    // One side has room for a single large message, so that others wait for it.
    cast_[1].options.settings["receive_budget_bytes"] = std::to_string(options.max_message_bytes);
    stage_.network().set_filter([this](const sim::Datagram& datagram) {
      ++datagrams_;
      stage_.record(datagram);
      mischief_.overhear(datagram);
      return true;
    });
  }

  Verdict run() {
    return workload_.judge([this] { play(); });
  }

 private:
  bool is_sound() const { return stage_.verdict.violation.empty(); }

  void play() {
    // Callbacks must not close the session, or make others.
    workload_.wind_down();
    for (Member& member : cast_) workload_.start(member);
    workload_.connect(cast_[0], cast_[1]);
    stage_.require(stage_.run_until([&] { return !cast_[1].sessions.empty(); }, kPeerTimeout),
                   "the session did not open");

    const Time started_at = stage_.network().now();
    for (std::uint64_t round = 1; round <= kRounds && is_sound(); ++round) {
      has_faults_ = !options_.starts_calm || round > kRounds / 2;
      if (round > kRounds / 2) idle(gap_before(round));
      make_calls(options_.calls * round / kRounds);
    }
    mischief_.relent();
    idle(2 * kPeerTimeout);
    workload_.check_nothing_is_left();

    const Counters one = cast_[0].endpoint()->counters();
    const Counters other = cast_[1].endpoint()->counters();
    stage_.count("packets", std::min(one.packets_sent, other.packets_sent));
    stage_.count("requests", std::min(one.requests_handled, other.requests_handled));
    stage_.count("seconds", (stage_.network().now() - started_at) / 1s);
  }

  /// Nothing stands for a gap that ends just before a 32-bit clock wraps.
  std::optional<Duration> gap_before(std::uint64_t round) {
    if (round == kRounds - 1) return kClockPeriod + stage_.dice.up_to(5min);
    if (round % 8 == 0) return std::nullopt;
    return stage_.dice.up_to(stage_.dice.one_of<Duration>({10ms, 3s, 3s, 3min}));
  }

  void idle(std::optional<Duration> gap) {
    while (!workload_.is_idle() && is_sound()) {
      wait_for([&] { return workload_.is_idle(); });
    }
    const Duration to_wrap =
        kClockPeriod - stage_.network().now().time_since_epoch() % kClockPeriod;
    const Duration lead = stage_.dice.up_to(4 * stage_.network_options.base_rtt);
    stage_.run_for(gap.value_or(std::max(to_wrap - lead, Duration())));
  }

  /// Keeps both sides calling until the ledger holds `total` calls.
  void make_calls(std::uint64_t total) {
    Dice& dice = stage_.dice;
    workload_.set_mix({.unusual_share = dice.one_of({0.0, 0.02, 0.02, 0.2}),
                       .longest_deferral = dice.one_of<Duration>({100us, 10ms, 500ms}),
                       .large_share = options_.large_share,
                       .medium_share = dice.one_of({0.0, 0.0, 0.01, 0.05}),
                       .cargo_share = std::max(options_.large_share, 0.002)});
    const double impatient_share = options_.impatient_share * dice.one_of({0.0, 0.1, 1.0});
    const std::uint64_t depth =
        2 * std::min(dice.one_of<std::uint64_t>({1, 8, options_.slots, options_.slots + 8}),
                     options_.most_pending);
    while (ledger_.size() < total && is_sound()) {
      if (ledger_.pending() >= depth) {
        // Refilling in batches gives packing something to pack.
        const std::uint64_t low = dice.below(depth);
        wait_for([&] { return ledger_.pending() <= low; });
        continue;
      }
      Member& member = dice.pick(cast_);
      stage_.allow_events(events_per_call());
      workload_.random_call(
          member, member.sessions.front().session,
          dice.chance(impatient_share) ? std::optional(any_timeout()) : std::nullopt);
      if (dice.chance(impatient_share / 2)) {
        stage_.network().schedule(any_patience(), [this, &member] { workload_.cancel(member); });
      }
    }
  }

  /// Half of these are on the scale of a large message's transfer, so as to end it part-way.
  Duration any_patience() {
    return stage_.dice.chance(0.5) ? stage_.dice.up_to(20ms) : stage_.dice.any_scale(Duration(2s));
  }

  /// A timeout that is cut to 32 bits of microseconds ends too soon, which the ledger notices.
  Duration any_timeout() {
    const Duration timeout = any_patience();
    return stage_.dice.chance(0.1) ? kClockPeriod + timeout : timeout;
  }

  /// Far more than a call takes, even in the smallest packets and under heavy loss.
  std::uint64_t events_per_call() const {
    return 1000 + static_cast<std::uint64_t>(options_.large_share *
                                             static_cast<double>(options_.max_message_bytes));
  }

  /// Runs until `done`, with a fault every few thousand datagrams. Counting those and not time puts
  /// the faults inside the transfers, however fast they are.
  void wait_for(absl::FunctionRef<bool()> done) {
    const Time give_up_at = stage_.network().now() + kLongestWait;
    const auto is_fault_due = [&] { return has_faults_ && datagrams_ >= next_fault_at_; };
    while (!done() && is_sound()) {
      stage_.require(stage_.run_until([&] { return done() || is_fault_due(); },
                                      std::max(give_up_at - stage_.network().now(), Duration())),
                     ledger_.pending(), " calls made no progress");
      if (!is_fault_due()) continue;
      next_fault_at_ = datagrams_ + 500 + stage_.dice.below(5000);
      mischief_.strike(kLongestFault);
    }
  }

  LongScenarioOptions options_;
  Stage stage_;
  Ledger ledger_{stage_};
  Cast cast_;
  Workload workload_{stage_, ledger_, cast_};
  Mischief mischief_{stage_, ledger_.faults(), cast_, workload_};
  bool has_faults_ = false;
  std::uint64_t datagrams_ = 0;
  std::uint64_t next_fault_at_ = 0;
};

}  // namespace

Verdict run_long_scenario(const LongScenarioOptions& options) {
  return LongScenario(options).run();
}

}  // namespace rpc::test::scenarios
