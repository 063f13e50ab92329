// The counts for each method are exact, although most requests are counted in advance.
#include <stdexcept>

#include "librpc/prometheus.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

MethodStats stats_of(const EndpointStats& stats, MethodId id) {
  const auto found = std::ranges::find(stats.methods, id, &MethodStats::id);
  return found != stats.methods.end() ? *found : MethodStats();
}

TEST_CASE("each way to end a call is counted once on both sides, at every moment") {
  enum Way : std::uint8_t { kLong, kTooLong, kFail, kOddCode, kReject, kDrop, kThrow, kLater, kOk };
  const std::string place = GENERATE("inline", "on workers", "limited");
  Outcomes::Counts expected{};
  bool counted_itself = false;
  Testbed bed({.server = {{"max_message_bytes", "5000"}}});
  const auto handler = [&](Request request) {
    if (place == "inline")
      counted_itself |= stats_of(bed.server->stats(), kSpare).requests.counts != expected;
    const auto way = decode<Way>(request.payload());
    if (way == kOk) request.respond();
    if (way == kLong || way == kTooLong) request.respond(pattern(way == kLong ? 5000 : 5001));
    if (way == kFail) request.fail(absl::NotFoundError(""));
    if (way == kOddCode) request.fail(absl::Status(absl::StatusCode{99}, ""));
    if (way == kReject) request.reject(absl::AbortedError(""));
    if (way == kThrow) throw std::runtime_error("as planned");
    if (way == kLater) Request(std::move(request)).respond();
  };
  place == "on workers"
      ? bed.server->serve_on_workers(kSpare, handler)
      : bed.server->serve(kSpare, handler, {.max_concurrency = place == "limited" ? 1U : 0U});
  const Session session = bed.open();
  const Metadata metadata{{"k", "v"}};
  // The successes between the others are enough for the handler to be taken for a quick one.
  bool is_exact = true;
  for (int index = 0; index < 1000 && is_exact; ++index) {
    const Way way = index % 41 == 40 ? static_cast<Way>(index / 41 % kOk) : kOk;
    const CallOptions options{.metadata = index % 100 == 99 ? &metadata : nullptr};
    ++expected.at(
        static_cast<int>(session.call_and_wait(kSpare, encode(way), options).status().code()));
    is_exact = stats_of(bed.server->stats(), kSpare).requests.counts == expected &&
               stats_of(bed.client->stats(), kSpare).calls.counts == expected;
  }
  const Outcomes requests = stats_of(bed.server->stats(), kSpare).requests;
  CHECK(requests.counts == expected);
  CHECK(stats_of(bed.client->stats(), kSpare).calls.counts == expected);
  CHECK(std::ranges::count(expected, 0U) == 11);
  CHECK(!counted_itself);
  CHECK((requests.latency.count() >= 1000 - 128 && requests.latency.count() <= 1000));
}

TEST_CASE("calls that are given up or refused are counted, merged and put on the page") {
  Testbed bed({.server = {{"max_pending_requests", "2"}}});
  bed.server->name_method(kHold, "Hold \"on\"");
  const Session session = bed.open();
  bed.start(session, kHold, {}, {.timeout = 1s});
  const Call& cancelled = bed.start(session, kHold);
  bed.call(session, kHold, {}, {.timeout = 1s});
  bed.call(session, kHold, {}, {.timeout = 0s});
  bed.call(session, kSpare);
  session.cancel(cancelled.id);
  bed.network.run_for(2s);
  bed.server.held.clear();

  EndpointStats sum = bed.client->stats();
  sum.merge(bed.server->stats());
  sum.merge(bed.server->stats());
  CHECK(std::ranges::is_sorted(sum.methods, {}, &MethodStats::id));
  CHECK((sum.methods.size() == 5 && sum.counters.requests_handled == 4));
  const std::string page = to_prometheus(sum);
  const std::string hold = R"({librpc_method="Hold \"on\"",librpc_method_id="4")";
  for (
      const std::string& line : {
          "calls_total" + hold + R"(,librpc_code="OK"} 0)",
          "calls_total" + hold + R"(,librpc_code="CANCELLED"} 1)",
          "calls_total" + hold + R"(,librpc_code="DEADLINE_EXCEEDED"} 2)",
          "calls_total" + hold + R"(,librpc_code="RESOURCE_EXHAUSTED"} 1)",
          "requests_total" + hold + R"(,librpc_code="CANCELLED"} 2)",
          "requests_total" + hold + R"(,librpc_code="DEADLINE_EXCEEDED"} 2)",
          "requests_total" + hold + R"(,librpc_code="RESOURCE_EXHAUSTED"} 2)",
          "request_latency_seconds_bucket" + hold + R"(,le="1"} 0)",
          "request_latency_seconds_bucket" + hold + R"(,le="5"} 4)",
          std::string(
              R"(calls_total{librpc_method="5",librpc_method_id="5",librpc_code="UNIMPLEMENTED"} 1)"),
      }) {
    CHECK_THAT(page, has_text("\nlibrpc_method_" + line + "\n"));
  }
}

TEST_CASE("a handler's error after the deadline is sent and counted as a missed deadline") {
  Testbed bed;
  bed.start(bed.open(), kHold, {}, {.timeout = 1ms});
  bed.run_until_held(1);
  bed.lose_next(wire::FrameType::kCancel, 1000);
  bed.network.run_for(2ms);
  bed.server.held.front().fail(absl::CancelledError("nobody is waiting"));
  const Outcomes requests = stats_of(bed.server->stats(), kHold).requests;
  CHECK(requests.count(absl::StatusCode::kDeadlineExceeded) == 1);
}

}  // namespace
}  // namespace rpc::test::behaviour
