// What every part of a scenario shares.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/base/text.h"
#include "librpc/sim.h"
#include "tests/scenarios/dice.h"
#include "tests/scenarios/scenario.h"
#include "tests/support/fake_direct.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::scenarios {

using namespace std::chrono_literals;

class Stage {
 public:
  /// A `timeout` fixes the peer timeout and makes the scenario gentle. Otherwise the seed chooses.
  Stage(std::uint64_t seed, std::ostream* trace, std::string_view security_setting = "auto",
        std::optional<Duration> timeout = {});

  sim::Network& network() { return *network_; }
  /// Destroys the endpoints, whose last callbacks need the other parts.
  void strike() { network_.reset(); }

  /// Gives most hosts direct transfers, in half of the scenarios. They are slow and often fail.
  void maybe_add_direct_transfers(sim::Host& host);
  /// Tallies what became of those and of streams.
  void count_transfers(const Counters& counters);
  /// For when the network has gone.
  void audit_memory();

  /// Runs until `done` or for `limit`, and stops early once a rule is broken.
  bool run_until(absl::FunctionRef<bool()> done, Duration limit);
  void run_for(Duration time);
  /// Raises the number of events after which the endpoints are taken to be spinning.
  void allow_events(std::uint64_t more) { events_left_ += more; }

  /// Adds a datagram to the fingerprint and the trace.
  void record(const sim::Datagram& datagram);
  void trace_datagram(std::string_view deed, const sim::Datagram& datagram);

  bool is_sealed() const { return security != "auto"; }

  template <typename... Parts>
  void require(bool holds, const Parts&... what) {
    if (!holds) violate(detail::concat(what...));
  }

  bool is_tracing() const { return trace_ != nullptr; }
  template <typename... Parts>
  void note(const Parts&... what) {
    if (is_tracing()) write_note(detail::concat(what...));
  }

  void count(std::string_view what, std::uint64_t times = 1);

  Dice dice;
  /// Every endpoint's `security` setting.
  const std::string_view security;
  /// If so, no fault lasts long enough to excuse a failed session, and nothing restarts.
  const bool is_gentle;
  const Duration peer_timeout;
  const sim::NetworkOptions network_options;
  Verdict verdict;
  /// All that the applications lend to their endpoints.
  LentMemory memory;

 private:
  void violate(std::string_view what);
  void write_note(std::string_view what);

  std::ostream* trace_;
  /// Far more than the longest sound scenario of a hundred small calls takes.
  std::uint64_t events_left_ = 5'000'000;
  const double direct_share_ = dice.one_of({0.0, 0.8});
  FakeFabric fabric_;
  std::optional<sim::Network> network_;
};

}  // namespace rpc::test::scenarios
