#include "librpc/typed.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tests/services/fixture.h"

namespace rpc::test::services {
namespace {

struct Division {
  int dividend;
  int divisor;
};

constexpr Method<Division, int> kDivide{1};

absl::StatusOr<int> divide(Division division) {
  if (division.divisor == 0) return absl::InvalidArgumentError("division by zero");
  return division.dividend / division.divisor;
}

struct TextCodec {
  static std::size_t size(std::string_view text) { return text.size(); }
  static void encode(std::string_view text, std::span<std::byte> out) {
    std::ranges::copy(as_bytes(text), out.begin());
  }
  template <typename Text>
  static bool decode(Bytes bytes, Text& text) {
    text = as_text(bytes);
    return true;
  }
};

void serve_divide(Endpoint& server, std::string_view style) {
  if (style == "function") serve(server, kDivide, divide);
  if (style == "worker") serve_on_workers(server, kDivide, divide);
  if (style == "coroutine") {
    serve(server, kDivide, [&server](const Division& division) -> Task<absl::StatusOr<int>> {
      co_await sleep_for(server, 1ms);
      co_return divide(division);
    });
  }
  if (style == "later") {
    serve(server, kDivide, [&server](Division division, Request& request) {
      server.run_after(1ms, [result = divide(division), later = std::move(request)]() mutable {
        result.ok() ? respond(later, kDivide, *result) : later.fail(result.status());
      });
    });
  }
}

}  // namespace

TEST_CASE_METHOD(Fixture, "Every kind of typed caller works with every kind of handler") {
  const std::string handler = GENERATE("function", "worker", "coroutine", "later");
  const std::string caller = GENERATE("blocking", "callback", "coroutine");
  CAPTURE(handler, caller);
  serve_divide(server, handler);
  const auto ask = [&](Division division) {
    if (caller == "blocking") return call_and_wait(session, kDivide, division);
    if (caller == "coroutine") return run_task(client, async_call(session, kDivide, division));
    std::optional<Reply<int>> result;
    REQUIRE_OK(
        call(session, kDivide, division, {}, [&](Reply<int> reply) { result = std::move(reply); }));
    REQUIRE(network.run_until([&] { return result.has_value(); }, 1s));
    return *result;
  };

  const Reply<int> quotient = ask({42, 6});
  CHECK(quotient.value_or(0) == 7);
  CHECK(quotient.execution() == Execution::kExecuted);
  const Reply<int> error = ask({1, 0});
  CHECK(error.status().message() == "division by zero");
  CHECK(error.cause() == Cause::kApplication);
}

TEST_CASE_METHOD(Fixture, "A typed reply tells how a call failed") {
  const Reply<int> unserved = call_and_wait(session, kDivide, {1, 1});
  CHECK(unserved.cause() == Cause::kUnknownMethod);
  CHECK(unserved.execution() == Execution::kNotExecuted);

  serve(server, kDivide, [this](Division) -> Task<int> {
    co_await sleep_for(server, 10ms);
    throw std::runtime_error("as the test asked");
  });
  CHECK(call_and_wait(session, kDivide, {1, 1}).cause() == Cause::kHandlerThrew);
  const Reply<int> late = call_and_wait(session, kDivide, {1, 1}, {.timeout = 1ms});
  CHECK(late.cause() == Cause::kDeadlineExceeded);
  CHECK(late.execution() == Execution::kUnknown);
}

TEST_CASE_METHOD(Fixture, "A typed call does not need its response_buffer to be large enough") {
  serve(server, kDivide, divide);
  std::array<std::byte, 1> small{};
  CHECK(call_and_wait(session, kDivide, {6, 3}, {.response_buffer = small}).value_or(0) == 2);
}

TEST_CASE_METHOD(Fixture, "Sides that declare a method differently get an error") {
  serve_divide(server, GENERATE("function", "coroutine"));
  const Reply<int> bad_request = call_and_wait(session, Method<char, int>{kDivide.id}, 'x');
  CHECK(absl::IsInvalidArgument(bad_request.status()));
  CHECK_THAT(std::string(bad_request.status().message()), has_text("request of 1 bytes"));

  const auto bad_reply = call_and_wait(session, Method<Division, double>{kDivide.id}, {4, 2});
  CHECK(absl::IsDataLoss(bad_reply.status()));
  CHECK(bad_reply.execution() == Execution::kExecuted);
}

TEST_CASE_METHOD(Fixture, "A codec of the application's own carries messages of any size") {
  constexpr Method<std::string_view, std::string, TextCodec> kTwice{2};
  // The view must still be good after the handler has waited.
  serve(server, kTwice, [this](std::string_view text) -> Task<std::string> {
    co_await sleep_for(server, 1ms);
    co_return std::string(text).append(text);
  });
  for (const std::size_t size : {0, 100, 1024, 1025, 2048, 2049, 300'000}) {
    std::string text(size, 0);
    std::iota(text.begin(), text.end(), 'a');
    CHECK((must(call_and_wait(session, kTwice, text)) == text + text));
  }
}

TEST_CASE_METHOD(Fixture, "Empty is no bytes with any codec, and handlers can see the request") {
  constexpr Method<Empty, Empty, TextCodec> kPing{3};
  std::optional<Duration> time_left;
  serve(server, kPing, [&](Empty, const Request& request) {
    time_left = request.time_left();
    return Empty();
  });
  REQUIRE_OK(call_and_wait(session, kPing, {}, {.timeout = 1s}).status());
  CHECK(time_left > 900ms);
  const Response raw = session.call_and_wait(kPing.id, Bytes());
  CHECK((raw.ok() && raw.payload().empty()));
}

TEST_CASE_METHOD(Fixture, "A suspended typed handler keeps its captures when it is replaced") {
  serve(server, kDivide, [this, text = std::string(50, 'c')](Division) -> Task<int> {
    co_await sleep_for(server, 10ms);
    co_return static_cast<int>(std::ranges::count(text, 'c'));
  });
  Task<Reply<int>> pending = async_call(session, kDivide, {1, 1});
  network.run_for(1ms);
  serve_divide(server, "function");
  const Reply<int> reply = run_task(client, std::move(pending));
  CHECK(reply.value_or(0) == 50);
}

}  // namespace rpc::test::services
