// Past its capacity, a server answers in time about as much as it can answer at all.
#include <algorithm>
#include <deque>

#include "tests/behaviour/load.h"

namespace rpc::test::behaviour {
namespace {

struct Offer {
  Traffic traffic;
  int clients = 1;
  /// Times the capacity.
  int factor = 2;
  Duration time = 400ms;
  /// Of each client.
  std::size_t sessions = 1;
};

Tally total_of(std::deque<Load>& loads) {
  Tally total;
  for (Load& load : loads) {
    const Tally tally = load.take_tally();
    total.successes.insert(total.successes.end(), tally.successes.begin(), tally.successes.end());
    total.refusals += tally.refusals;
    total.other_failures += tally.other_failures;
  }
  return total;
}

/// Measures the capacity with calls that have no deadline, and then offers more than that.
void check_goodput(Testbed& bed, const Offer& offer) {
  INFO(offer.clients << " clients offer " << offer.factor << " times the capacity");
  std::vector<std::vector<Session>> clients(offer.clients);
  std::deque<Load> loads;
  for (std::vector<Session>& sessions : clients) {
    sessions = connect_many(bed, bed.add_node(), offer.sessions);
    bed.run_until([&] { return sessions.back().state() == SessionState::kConnected; });
    loads.emplace_back(bed, sessions, Traffic{offer.traffic.method, offer.traffic.payload})
        .keep_in_flight(std::max(16 / offer.clients, 2));
  }
  const auto measure = [&] {
    bed.network.run_for(offer.time);
    total_of(loads);
    bed.network.run_for(offer.time);
    return total_of(loads);
  };
  const std::size_t capacity = measure().successes.size();
  loads.clear();
  bed.network.run_for(offer.time);

  for (const std::vector<Session>& sessions : clients) {
    loads.emplace_back(bed, sessions, offer.traffic)
        .call_at_random(offer.time * offer.clients / (capacity * offer.factor));
    bed.network.run_for(1us);
  }
  const Tally tally = measure();
  CHECK(tally.successes.size() >= capacity * 9 / 10);
  // The rest are told in time that they did not run.
  CHECK(tally.other_failures <= tally.refusals / 10);
  // Nothing piles up: at most what arrives within one timeout is under way.
  std::size_t in_flight = 0;
  for (const Load& load : loads) in_flight += load.in_flight();
  CHECK(in_flight <= 2 * capacity * offer.factor * *offer.traffic.options.timeout / offer.time);
  loads.clear();
  bed.check_nothing_left();
}

TEST_CASE("goodput holds when the limit is an inline handler", "[long]") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 100us);
  check_goodput(bed, {{kSpare, {}, {.timeout = 20ms}}, GENERATE(1, 16), GENERATE(2, 10), 200ms});
}

TEST_CASE("goodput holds when the limit is a method's concurrency", "[long]") {
  Testbed bed;
  serve_like_workers(bed.server, kSpare, 1ms, 4);
  check_goodput(bed, {{kSpare, {}, {.timeout = 20ms}}, GENERATE(1, 16), GENERATE(2, 10)});
}

TEST_CASE("goodput holds when the limit is the link", "[long]") {
  const std::size_t size = GENERATE(1000, 16 << 10, 256 << 10);
  const bool is_upload = GENERATE(true, false);
  INFO((is_upload ? "requests of " : "responses of ") << size);
  const Buffer payload = is_upload ? Buffer(size) : download(size);
  Testbed bed({.network = {.link_gbps = size == 1000 ? 0.1 : 1, .mtu = 9000}});
  const Duration timeout = size == 1000 ? 100ms : 20ms;
  check_goodput(bed, {{is_upload ? kSink : kDownload, payload, {.timeout = timeout}},
                      GENERATE(1, 4, 16),
                      GENERATE(2, 10),
                      20 * timeout});
}

TEST_CASE("the same, for a client that spreads its large calls over many sessions", "[long]") {
  const bool is_upload = GENERATE(true, false);
  const Buffer payload = is_upload ? Buffer(64 << 10) : download(64 << 10);
  Testbed bed({.network = {.link_gbps = 1, .mtu = 9000}});
  check_goodput(bed, {.traffic = {is_upload ? kSink : kDownload, payload, {.timeout = 20ms}},
                      .sessions = GENERATE(2U, 64U)});
}

TEST_CASE("the same, for clients that spread their small calls over many sessions", "[long]") {
  const bool is_upload = GENERATE(true, false);
  const std::size_t sessions = GENERATE(1, 64, 1000);
  CAPTURE(is_upload, sessions);
  const Buffer payload = is_upload ? Buffer(1000) : download(1000);
  Testbed bed({.network = {.link_gbps = 0.1, .mtu = 9000}});
  check_goodput(bed, {.traffic = {is_upload ? kSink : kDownload, payload, {.timeout = 20ms}},
                      .clients = GENERATE(1, 4),
                      .factor = GENERATE(2, 10),
                      .sessions = sessions});
}

TEST_CASE("goodput holds when the limit is the loop itself", "[long]") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1us);
  check_goodput(bed, {{kSpare, {}, {.timeout = 2ms}}, GENERATE(1, 16), GENERATE(2, 10), 20ms});
}

TEST_CASE("a caller that has been throttled may burst again once the overload has passed") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1us);
  const Session session = bed.open();
  Load flood(bed, {session}, {kSpare, {}, {.timeout = 1ms}});
  flood.call_every(200ns);
  bed.network.run_for(10ms);
  flood.stop();
  CHECK(bed.client.counters().calls_shed > 10'000);
  bed.network.run_for(200ms);
  for (int call = 0; call < 700; ++call) bed.start(session, kSpare, {}, {.timeout = 1ms});
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("a refusal says why, and is counted") {
  Testbed bed;
  serve_slowly(bed.server, kSpare, 1ms);
  const Session session = bed.open();
  for (int call = 0; call < 100; ++call) bed.start(session, kSpare);
  bed.network.run_for(20ms);
  for (int call = 0; call < 100; ++call) bed.start(session, kSpare);
  const Call& late = bed.start(session, kSpare, pattern(GENERATE(10, 100'000)), {.timeout = 50ms});
  CHECK(bed.finish(late) == not_run(Cause::kOverloaded));
  CHECK(late.took < 5ms);
  CHECK_THAT(message_of(late.status), has_text("too much work to answer within the timeout"));
  CHECK(bed.finish_all() == 1);
  CHECK(bed.server.handled == 200);
  CHECK(bed.server.counters().requests_shed == 1);
  CHECK(bed.server.counters().requests_queued >= 198);
}

}  // namespace
}  // namespace rpc::test::behaviour
