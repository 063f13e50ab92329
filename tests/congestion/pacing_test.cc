// Pacing, the rate limit, and the figures that say what held a session back.
#include <algorithm>
#include <memory>

#include "tests/congestion/flows.h"

namespace rpc::test::congestion {
namespace {

class FixedLimits final : public CongestionController {
 public:
  explicit FixedLimits(const SendLimits& limits) : limits_(limits) {}

  SendLimits initial_limits() override { return limits_; }
  SendLimits on_ack(const AckEvent& /*ack*/) override { return limits_; }
  SendLimits on_loss(const LossEvent& /*loss*/) override { return limits_; }

 private:
  SendLimits limits_;
};

Options with_fixed(const SendLimits& limits) {
  const auto prepare = [limits](Settings&, const LinkInfo&) -> ControllerFactory {
    return [limits](const PathInfo&) { return std::make_unique<FixedLimits>(limits); };
  };
  return {.cc = "fixed", .congestion_algorithms = {{"fixed", prepare}}};
}

auto within_2_percent(double expected) { return Catch::Matchers::WithinRel(expected, 0.02); }

TEST_CASE("a controller's rate spaces the packets of requests and of responses") {
  const bool is_response = GENERATE(false, true);
  CAPTURE(is_response);
  std::vector<Duration> gaps;
  Flows flows;
  (is_response ? flows.response_bytes : flows.request_bytes) = 500'000;
  const Options paced = with_fixed({.rate_gbps = 1});
  const Flow& flow = flows.connect(flows.add_host(paced), flows.add_host(paced));
  flows.network.run_for(1ms);
  flows.network.set_filter([&, last = Time()](const sim::Datagram& datagram) mutable {
    if (datagram.data.size() < 1472) return true;
    gaps.push_back(flows.network.now() - std::exchange(last, flows.network.now()));
    return true;
  });
  flows.call(flow);
  REQUIRE(gaps.size() > 300);
  // 1472 bytes at 1 Gbit/s take 11.8 µs.
  const auto [shortest, longest] = std::minmax_element(gaps.begin() + 1, gaps.end());
  CHECK(*shortest > 11us);
  CHECK(*longest < 13us);
}

TEST_CASE("a rate limit holds to 2%, for large and small calls in either direction") {
  const double gbps = GENERATE(0.01, 1.0, 20.0);
  const std::size_t bytes = GENERATE(1000, 1 << 20);
  const bool is_response = GENERATE(false, true);
  CAPTURE(gbps, bytes, is_response);
  Flows flows;
  Flow& flow = flows.connect(flows.add_host({}), flows.add_host({}));
  flows.call(flow);
  (is_response ? flows.response_bytes : flows.request_bytes) = bytes;
  const Session sender = is_response ? flows.served : flow.session;
  REQUIRE_OK(sender.configure({.rate_limit_gbps = gbps}));
  for (int call = 0; call < (bytes > 1000 ? 1 : 64); ++call) flows.keep_calling(flow);
  const Duration time(static_cast<std::int64_t>(8 * 3e6 / gbps));
  CHECK_THAT(flows.sending_gbps(sender, time), within_2_percent(gbps));
  CHECK_THAT(sender.stats().rate_gbps, within_2_percent(gbps));
}

TEST_CASE("a rate limit makes up for a descheduled thread, but not for an idle session") {
  Flows flows;
  flows.request_bytes = 1 << 20;
  sim::Host& client = flows.add_host({});
  Flow& flow = flows.connect(client, flows.add_host({}), {.rate_limit_gbps = 1});
  flows.call(flow);
  flows.network.run_for(1s);
  flows.keep_calling(flow);
  CHECK_THAT(flows.sending_gbps(flow.session, 2ms), within_2_percent(1));
  flows.network.schedule(1ms, [&] { client.stall(2ms); });
  CHECK_THAT(flows.sending_gbps(flow.session, 5ms), within_2_percent(1));
}

TEST_CASE("a session reports its limits, its round trip, and what held it back") {
  Flows flows;
  flows.request_bytes = 1 << 20;
  Options client_options;
  Options server_options;
  Duration SessionStats::* cause = &SessionStats::rate_limited;
  std::uint64_t Counters::* total = &Counters::rate_limited_ns;
  SendLimits limits;
  SECTION("the rate") { limits.rate_gbps = 2; }
  SECTION("the window") {
    limits.window_bytes = 3000;
    cause = &SessionStats::window_limited;
    total = &Counters::window_limited_ns;
  }
  SECTION("grants") {
    server_options.settings = {{"receive_window_bytes", "8000"}};
    cause = &SessionStats::grant_limited;
    total = &Counters::grant_limited_ns;
  }
  sim::Host& client = flows.add_host(with_fixed(limits));
  const Flow& flow = flows.connect(client, flows.add_host(server_options));
  const Duration time = flows.call(flow);

  const SessionStats stats = flow.session.stats();
  CHECK(stats.*cause > time * 8 / 10);
  CHECK(stats.rate_limited + stats.window_limited + stats.grant_limited < time);
  CHECK(Duration(client.endpoint()->counters().*total) == stats.*cause);
  CHECK(stats.rate_gbps == limits.rate_gbps);
  CHECK(stats.window_bytes == std::min(limits.window_bytes, stats.max_window_bytes));
  CHECK(stats.min_rtt > 6us);
  CHECK(stats.smoothed_rtt < 8us);
}

}  // namespace
}  // namespace rpc::test::congestion
