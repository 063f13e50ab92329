#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "counter.rpc.h"
#include "librpc/prometheus.h"
#include "nested/odd_names.rpc.h"
#include "tests/services/fixture.h"
#include "tests/support/captured_log.h"

namespace rpc::test::services {
namespace {

Number number(int value) {
  Number made;
  made.set_value(value);
  return made;
}

struct PlainCounter final : CounterRpc::Service {
  absl::StatusOr<Number> Double(const Number& input, Request& /*request*/) override {
    ++runs;
    if (input.value() < 0) return absl::OutOfRangeError("negative");
    return number(2 * input.value());
  }
  absl::StatusOr<Number> Add(const Number& /*input*/, Request& request) override {
    ++runs;
    deferred.emplace(std::move(request));
    return Number();
  }
  absl::Status CountTo(const Number& input, ProtobufWriter<Number> stream,
                       Request& /*request*/) override {
    absl::Status status;
    for (int next = 1; next <= input.value(); ++next) {
      status.Update(stream.write_and_wait(number(next)));
    }
    return status;
  }
  absl::StatusOr<Number> Sum(ProtobufReader<Number> stream, Request& /*request*/) override {
    int sum = 0;
    while (const std::optional<Number> next = stream.read_and_wait()) sum += next->value();
    return number(sum);
  }
  absl::Status Negate(ProtobufStream<Number, Number> stream, Request& /*request*/) override {
    ++runs;
    absl::Status status;
    while (const std::optional<Number> next = stream.read_and_wait()) {
      status.Update(stream.write_and_wait(number(-next->value())));
    }
    return status;
  }

  int runs = 0;
  std::optional<Request> deferred;
};

struct CoroutineCounter final : CounterRpc::AsyncService {
  Task<absl::StatusOr<Number>> Double(Number input, Request& /*request*/) override {
    co_await sleep_for(*endpoint, 1ms);
    if (input.value() < 0) co_return absl::OutOfRangeError("negative");
    co_return number(2 * input.value());
  }
  Task<absl::StatusOr<Number>> Add(Number /*input*/, Request& /*request*/) override {
    throw std::runtime_error("out of tea");
    co_return Number();
  }
  Task<absl::Status> CountTo(Number input, ProtobufWriter<Number> stream,
                             Request& /*request*/) override {
    absl::Status status;
    for (int next = 1; next <= input.value(); ++next) {
      Task<absl::Status> write = stream.async_write(number(next));
      status.Update(co_await write);
    }
    co_return status;
  }
  Task<absl::StatusOr<Number>> Sum(ProtobufReader<Number> stream, Request& /*request*/) override {
    int sum = 0;
    while (const std::optional<Number> next = co_await stream.async_read()) sum += next->value();
    co_return number(sum);
  }
  Task<absl::Status> Negate(ProtobufStream<Number, Number> stream, Request& /*request*/) override {
    absl::Status status;
    while (const std::optional<Number> next = co_await stream.async_read()) {
      status.Update(stream.write(number(-next->value())));
    }
    co_return status;
  }

  Endpoint* endpoint = nullptr;
};

// A base class, so that the services outlive the hosts.
struct Services {
  PlainCounter plain;
  PlainCounter second_plain;
  CoroutineCounter coroutines;
  CounterRpc::Service unimplemented;
  CounterRpc::AsyncService unimplemented_coroutines;
  RivalRpc::Service rival;
  test::odd::OddRpc::Service odd;
};

struct ServiceFixture : Services, Fixture {
  Channel channel = must(Channel::create(client, server_host.address()));
  CounterRpc::Client counter{channel};
};

}  // namespace

TEST_CASE("A method's id and fingerprint never change") {
  // These come from another implementation of 64-bit FNV-1a.
  CHECK(CounterRpc::kDouble.id == 29337);
  using Codec = decltype(CounterRpc::kDouble)::InputCodec;
  const Number one = number(1);
  std::vector<std::byte> request(Codec::size(one));
  Codec::encode(one, request);
  CHECK(as_text(request) == "\xc5\xa3\x09\xba\x37\x3c\xf4\x08\x01");
  CHECK(CounterRpc::kAdd.id == 7);
  CHECK(CounterRpc::kNegate.id == 8);
}

TEST_CASE_METHOD(ServiceFixture, "A generated client reaches every kind of method") {
  const std::string kind = GENERATE("plain", "workers", "coroutines");
  coroutines.endpoint = &server;
  if (kind == "plain") serve(server, plain);
  if (kind == "workers") serve_on_workers(server, plain);
  if (kind == "coroutines") serve(server, coroutines);

  CHECK(must(counter.Double(number(21))).value() == 42);
  CHECK(counter.Double(number(-1)).status().message() == "negative");
  CHECK(must(run_task(client, async_call(channel, CounterRpc::kDouble, number(2)))).value() == 4);
  int doubled = 0;
  REQUIRE_OK(counter.Double(number(4), {}, [&](Reply<Number> reply) { doubled = reply->value(); }));
  network.run_for(10ms);
  CHECK(doubled == 8);

  const auto count = must(counter.CountTo(number(3)));
  std::vector<int> counted;
  while (const std::optional<Number> next = count.read_and_wait()) counted.push_back(next->value());
  CHECK(counted == std::vector{1, 2, 3});
  REQUIRE_OK(count.finish_and_wait().status());

  const auto sum = must(counter.Sum());
  for (const int value : {5, 6}) REQUIRE_OK(sum.write_and_wait(number(value)));
  CHECK(must(sum.finish_and_wait()).value() == 11);

  const auto negate = must(counter.Negate());
  REQUIRE_OK(negate.write_and_wait(number(9)));
  CHECK(negate.read_and_wait().value().value() == -9);
  REQUIRE_OK(negate.finish_and_wait().status());
}

TEST_CASE_METHOD(ServiceFixture, "A method can answer later, within its own limit") {
  serve(server, plain, {{CounterRpc::kAdd.id, {.max_concurrency = 1}}});
  std::vector<int> answers;
  for (int call = 0; call < 2; ++call) {
    REQUIRE_OK(counter.Add(number(1), {},
                           [&](Reply<Number> reply) { answers.push_back(reply->value()); }));
  }
  for (const int turn : {1, 2}) {
    network.run_for(1ms);
    REQUIRE(plain.runs == turn);
    Request request = *std::exchange(plain.deferred, std::nullopt);
    respond(request, CounterRpc::kAdd, number(turn));
  }
  network.run_for(1ms);
  CHECK(answers == std::vector{1, 2});
}

TEST_CASE_METHOD(ServiceFixture, "A method that is not overridden is not executed") {
  if (GENERATE(true, false)) {
    serve(server, unimplemented);
  } else {
    serve(server, unimplemented_coroutines);
  }
  for (const Reply<Number>& reply :
       {counter.Add(number(1)), must(counter.Sum()).finish_and_wait()}) {
    CHECK(absl::IsUnimplemented(reply.status()));
    CHECK(reply.execution() == Execution::kNotExecuted);
    CHECK_THAT(reply.status().ToString(), has_text("rpc.test.services.Counter."));
  }
}

TEST_CASE_METHOD(ServiceFixture, "A call never runs another method that has its id") {
  serve(server, plain);
  const RivalRpc::Client stranger(channel);
  const Reply<Number> reply = stranger.Reset(number(1));
  CHECK(absl::IsUnimplemented(reply.status()));
  CHECK(reply.execution() == Execution::kNotExecuted);
  CHECK_THAT(reply.status().ToString(), has_text("Counter.Add"));
  CHECK(absl::IsUnimplemented(must(stranger.Watch()).finish_and_wait().status()));
  CHECK(absl::IsUnimplemented(UnaryRpc::Client(channel).Peek(number(1)).status()));
  CHECK(plain.runs == 0);
}

TEST_CASE_METHOD(ServiceFixture, "The log names a coroutine method that throws") {
  const CapturedLog log;
  serve(server, coroutines);
  CHECK(counter.Add(number(1)).cause() == Cause::kHandlerThrew);
  CHECK_THAT(log.text(), has_text("rpc.test.services.Counter.Add: out of tea"));
}

TEST_CASE_METHOD(ServiceFixture, "Services whose ids collide cannot start") {
  Server& both = *must(network.add_host().start_server({.endpoint = {.read_environment = false}}));
  serve(both, plain);
  serve(both, rival);
  CHECK_THAT(both.start().ToString(), has_text("Rival.Reset) collides with method 7 (rpc.test"));
}

TEST_CASE_METHOD(ServiceFixture, "Generated and hand-written code can call each other") {
  const ProtobufMethod<Number, Number> by_hand{CounterRpc::kDouble.id};
  SECTION("a request needs no fingerprint") {
    serve(server, plain);
    CHECK(must(call_and_wait(session, by_hand, number(2))).value() == 4);
    CHECK_THAT(session.call_and_wait(by_hand.id, as_bytes("\xff")).status().ToString(),
               has_text("declare rpc.test.services.Counter.Double alike"));
  }
  SECTION("a plain parser skips it") {
    serve(server, by_hand, [](const Number& input) { return number(input.value() + 1); });
    CHECK(must(counter.Double(number(2))).value() == 3);
  }
}

TEST_CASE_METHOD(ServiceFixture, "Only an idempotent method is repeated after it may have run") {
  sim::Host& second = network.add_host();
  serve(server, plain);
  serve(start_host(second), second_plain);
  const CounterRpc::Client both(
      must(Channel::create(client, {server_host.address(), second.address()},
                           {.balancing = Balancing::kFirstAvailable})));
  REQUIRE_OK(both.Double(number(1)).status());
  REQUIRE(plain.runs == 1);
  network.partition(server_host, client_host);

  SECTION("idempotent") {
    CHECK(must(both.Double(number(1), {.timeout = 1min})).value() == 2);
    CHECK(second_plain.runs == 1);
  }
  SECTION("not idempotent") {
    CHECK(both.Add(number(1), {.timeout = 1min}).execution() == Execution::kUnknown);
    CHECK(second_plain.runs == 0);
  }
  CHECK(plain.runs == 2);
}

TEST_CASE_METHOD(ServiceFixture, "Method names reach metrics and errors") {
  serve(server, odd);
  CHECK_THAT(counter.Add(number(1)).status().ToString(),
             has_text("method 7 (rpc.test.services.Counter.Add)"));
  CHECK(absl::IsUnimplemented(test::odd::OddRpc::Client(channel).delete_({}).status()));
  CHECK_THAT(to_prometheus(client.stats()), has_text("\"rpc.test.services.Counter.Add\""));
  CHECK_THAT(to_prometheus(server.stats()), has_text("\"rpc.test.odd.Odd.delete\""));
}

}  // namespace rpc::test::services
