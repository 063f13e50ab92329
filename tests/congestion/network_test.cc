// What the controllers do when the network is congested, and that they do nothing when it is not.
#include <algorithm>
#include <numeric>
#include <string>

#include "tests/congestion/flows.h"

namespace rpc::test::congestion {
namespace {

std::string any_controller() { return GENERATE(as<std::string>(), "timely", "swift", "dcqcn"); }

double jain_index(const std::vector<double>& shares) {
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  const double squares = std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.0);
  return sum * sum / (static_cast<double>(shares.size()) * squares);
}

/// Runs the network, and returns how evenly the callers sent.
double fairness_over(Flows& flows, Duration time) {
  std::vector<double> sent;
  for (const Flow& flow : flows.all()) {
    sent.push_back(-static_cast<double>(flow.session.stats().bytes_sent));
  }
  flows.network.run_for(time);
  auto bytes = sent.begin();
  for (const Flow& flow : flows.all()) {
    *bytes++ += static_cast<double>(flow.session.stats().bytes_sent);
  }
  return jain_index(sent);
}

TEST_CASE("time in the hosts never reaches a controller") {
  const Options options{.cc = any_controller()};
  const sim::HostOptions host{.has_rx_timestamps = GENERATE(true, false)};
  CAPTURE(*options.cc, host.has_rx_timestamps);
  Flows flows;
  flows.request_bytes = flows.response_bytes = GENERATE(32, 300'000);
  CAPTURE(flows.request_bytes);
  sim::Host& client = flows.add_host(options, host);
  sim::Host& server = flows.add_host(options, host);
  Flow& flow = flows.connect(client, server);
  flows.call(flow);
  const Duration plain = flows.call(flow);

  SECTION("handlers") {
    for (const Duration time : {10us, 100us, 1000us, 10'000us, 10'000us, 0us}) {
      flows.handler_time = time;
      CHECK(flows.call(flow) - time < plain + 1us);
    }
  }
  SECTION("pauses between calls") {
    for (const Duration pause : {1ms, 30ms, 1000ms, 10'000ms}) {
      flows.network.run_for(pause);
      CHECK(flows.call(flow) < plain + 1us);
    }
  }
  SECTION("descheduled threads") {
    flows.keep_calling(flow);
    for (int stall = 0; stall < 40; ++stall) {
      (stall % 2 == 0 ? client : server).stall(stall * 50us);
      flows.network.run_for(stall * 53us);
    }
  }
  SECTION("a deep queue at the sender's own link") {
    for (int call = 0; call < 32; ++call) flows.keep_calling(flow);
    flows.network.run_for(2ms);
  }
  CHECK(is_uncut(flow.session));
  CHECK(is_uncut(flows.served));
  CHECK(client.endpoint()->counters().congestion_events == 0);
  CHECK(server.endpoint()->counters().congestion_events == 0);
}

TEST_CASE("an idle path is not throttled, however slow or long") {
  const Options options{.cc = any_controller()};
  const auto [gbps, rtt] = GENERATE(table<double, Duration>({{1, 6us}, {100, 2us}, {1, 1ms}}));
  CAPTURE(*options.cc, gbps, rtt.count());
  Flows flows({.link_gbps = gbps, .base_rtt = rtt});
  flows.request_bytes = 2 << 20;
  const Flow& flow = flows.connect(flows.add_host(options), flows.add_host(options));
  flows.call(flow);
  CHECK(is_uncut(flow.session));
}

TEST_CASE("pairs that share a link fill it, fairly, with a short queue") {
  const Options options{.cc = any_controller()};
  CAPTURE(*options.cc);
  Flows flows({.topology = sim::Topology::kDumbbell});
  flows.request_bytes = 8 << 20;
  for (int pair = 0; pair < 8; ++pair) {
    sim::Host& client = flows.add_host(options, {.side = sim::Side::kLeft});
    flows.keep_calling(flows.connect(client, flows.add_host(options, {.side = sim::Side::kRight})));
  }
  flows.network.run_for(20ms);
  flows.network.reset_stats();
  CHECK(fairness_over(flows, 20ms) > 0.9);
  const sim::PortStats link = flows.network.bottleneck_stats(sim::Side::kLeft);
  CHECK(link.utilization > 0.9);
  // Their windows together would queue for 680 µs.
  CHECK(link.queueing_delay.quantile(0.5) < 170us);
}

TEST_CASE("sessions that connect through a standing queue do not push the others out") {
  const Options options{.cc = any_controller()};
  // With about one gap in forty, Timely takes three times as long to converge, so the median
  // counts.
  std::vector<double> fairness;
  for (const Duration gap : {290us, 300us, 310us}) {
    Flows flows({.topology = sim::Topology::kDumbbell});
    flows.request_bytes = 8 << 20;
    for (int pair = 0; pair < 12; ++pair) {
      sim::Host& client = flows.add_host(options, {.side = sim::Side::kLeft});
      flows.keep_calling(
          flows.connect(client, flows.add_host(options, {.side = sim::Side::kRight})));
      flows.network.run_for(gap);
    }
    flows.network.run_for(20ms);
    fairness.push_back(fairness_over(flows, 10ms));
  }
  std::ranges::sort(fairness);
  CAPTURE(*options.cc, fairness);
  CHECK(fairness[0] > 0.8);
  CHECK(fairness[1] > 0.9);
}

TEST_CASE("a session that connects through a long queue learns the real round trip") {
  Flows flows({.topology = sim::Topology::kDumbbell, .bottleneck_gbps = 5});
  flows.request_bytes = 1 << 20;
  const auto connect_pair = [&](const Options& options) -> Flow& {
    sim::Host& client = flows.add_host(options, {.side = sim::Side::kLeft});
    return flows.connect(client, flows.add_host({}, {.side = sim::Side::kRight}));
  };
  for (int pair = 0; pair < 3; ++pair) {
    REQUIRE_OK(connect_pair({.cc = "none"})
                   .session.call(Flows::kMethod, std::vector<std::byte>(1 << 20), {},
                                 [](const Response&) {}));
  }
  flows.network.run_for(1ms);
  Flow& late = connect_pair({});
  flows.network.run_until([&] { return late.session.state() == SessionState::kConnected; });
  REQUIRE(late.session.stats().min_rtt > 1ms);
  flows.network.run_for(10ms);
  flows.keep_calling(late);
  flows.network.run_for(2ms);
  flows.network.reset_stats();
  flows.network.run_for(2ms);
  CHECK(flows.network.bottleneck_stats(sim::Side::kLeft).queueing_delay.quantile(0.5) < 60us);
}

TEST_CASE("timely fills its link again after the route has become longer") {
  const Options options{.cc = "timely"};
  // Under timely_t_high_us, and over it.
  const auto [detour, pairs, recovery] =
      GENERATE(table<Duration, int, Duration>({{200us, 1, 50ms}, {1ms, 4, 500ms}}));
  CAPTURE(pairs);
  Flows flows({.link_gbps = 10, .topology = sim::Topology::kDumbbell, .bottleneck_gbps = 2});
  flows.request_bytes = 8 << 20;
  for (int pair = 0; pair < pairs; ++pair) {
    sim::Host& client = flows.add_host(options, {.side = sim::Side::kLeft});
    Flow& flow = flows.connect(client, flows.add_host(options, {.side = sim::Side::kRight}));
    flows.keep_calling(flow);
    flows.keep_calling(flow);
  }
  flows.network.run_for(10ms);
  // What the servers send takes the detour.
  flows.network.set_filter([&, detour = detour](const sim::Datagram& datagram) {
    if (std::ranges::count(flows.all(), &datagram.from, &Flow::client) != 0) return true;
    flows.network.schedule(detour,
                           [&, &from = datagram.from, &to = datagram.to,
                            data = std::vector(datagram.data.begin(), datagram.data.end())] {
                             flows.network.inject(from, to, data);
                           });
    return false;
  });
  flows.network.run_for(recovery);
  flows.network.reset_stats();
  flows.network.run_for(50ms);
  CHECK(flows.network.bottleneck_stats(sim::Side::kLeft).utilization > 0.8);
}

TEST_CASE("the default keeps an incast's queue short, of requests or of responses") {
  const bool is_response = GENERATE(false, true);
  CAPTURE(is_response);
  Flows flows;
  (is_response ? flows.response_bytes : flows.request_bytes) = 1 << 20;
  sim::Host& sink = flows.add_host({});
  for (int sender = 0; sender < 30; ++sender) {
    sim::Host& source = flows.add_host({});
    flows.keep_calling(is_response ? flows.connect(sink, source) : flows.connect(source, sink));
  }
  flows.network.run_for(3ms);
  flows.network.reset_stats();
  flows.network.run_for(6ms);
  CHECK(sink.downlink_stats().utilization > 0.98);
  CHECK(sink.downlink_stats().queueing_delay.quantile(0.99) < 80us);
}

TEST_CASE("every controller answers loss, where a shallow buffer shows no delay or mark") {
  const auto drops = [](const std::string& cc) {
    Flows flows({.switch_buffer_bytes = 30'000, .ecn = {1 << 20, 1 << 20, 0}});
    flows.request_bytes = 1 << 20;
    sim::Host& server = flows.add_host({}, {.link_gbps = 5});
    Flow& flow = flows.connect(flows.add_host({.cc = cc}), server);
    flows.keep_calling(flow);
    flows.network.run_for(5ms);
    flows.network.reset_stats();
    flows.network.run_for(10ms);
    CHECK(server.downlink_stats().utilization > 0.7);
    return flows.network.stats().switch_drops;
  };
  const std::string cc = any_controller();
  CAPTURE(cc);
  CHECK(drops(cc) < drops("none") / 4);
}

}  // namespace
}  // namespace rpc::test::congestion
