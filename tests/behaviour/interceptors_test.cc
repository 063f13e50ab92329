// The order in which interceptors run, and what they can refuse, change and see.
#include <stdexcept>
#include <string>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

/// Each side has two interceptors: `a` and `b` on the client, `x` and `y` on the server. They write
/// their names when they run, and then in capitals with the code that they see.
struct Intercepted {
  Intercepted() {
    bed.client.options.client_interceptors = {on_client("a", "A"), on_client("b", "B")};
    bed.server.options.server_interceptors = {on_server("x", "X"), on_server("y", "Y")};
    for (Node* const node : {&bed.client, &bed.server}) {
      node->host->stop();
      node->start();
    }
  }

  void note(const std::string& name, const absl::Status* outcome = nullptr) {
    log += name + (outcome != nullptr ? std::to_string(outcome->raw_code()) : "");
    if (name == thrower) throw std::runtime_error(name);
  }

  ClientInterceptor on_client(const char* name, const char* at_end) {
    return [=, this](OutgoingCall& call) {
      note(name);
      call.metadata.set(name, "");
      call.timeout = 1min;
      call.on_end.emplace_back([=, this](const Response& end) { note(at_end, &end.status()); });
      return name == refuser ? absl::PermissionDeniedError("no") : absl::OkStatus();
    };
  }

  ServerInterceptor on_server(const char* name, const char* at_end) {
    return [=, this](Request& request) {
      note(name);
      request.mutable_metadata().set(name, "");
      request.on_answer([=, this](const absl::Status& status, Metadata& metadata) {
        metadata.set(at_end, "");
        note(at_end, &status);
      });
      if (name == refuser) request.reject(absl::PermissionDeniedError("no"));
    };
  }

  std::string log;
  std::string refuser;
  std::string thrower;
  Testbed bed{{.server = {{"max_message_bytes", "2000"}}}};
};

TEST_CASE_METHOD(Intercepted, "interceptors nest around a call, however it ends") {
  const bool is_on_workers = GENERATE(false, true);
  const auto handler = [this](Request request) {
    note("h");
    request.respond(pattern(refuser == "size" ? 2001 : 1));
  };
  is_on_workers ? bed.server->serve_on_workers(kSpare, handler)
                : bed.server->serve(kSpare, handler);
  const Session session = bed.open();
  const std::vector<std::array<std::string, 3>> cases{
      {"", "", "abxyhY0X0B0A0"},  {"a", "", "aA7"},
      {"b", "", "abB7A7"},        {"x", "", "abxX7B7A7"},
      {"y", "", "abxyY7X7B7A7"},  {"size", "", "abxyhY11X11B11A11"},
      {"", "y", "abxyX13B13A13"}, {"", "h", "abxyhY13X13B13A13"}};
  for (const auto& [who_refuses, who_throws, expected] : cases) {
    refuser = who_refuses;
    thrower = who_throws;
    session.call_and_wait(kSpare, Bytes());
    CHECK(std::exchange(log, {}) == expected);
  }
  bed.check_nothing_left();
}

TEST_CASE_METHOD(Intercepted, "interceptors change the metadata and the timeout") {
  const Metadata own{{"own", ""}};
  const Call& call = bed.start(bed.open(), kHold, {}, {.metadata = &own});
  bed.run_until_held(1);
  Request& request = bed.server.held.front();
  CHECK((request.metadata() == Metadata{{"own", ""}, {"a", ""}, {"b", ""}, {"x", ""}, {"y", ""}}));
  CHECK(request.time_left().value() > 59s);
  request.respond();
  bed.finish(call);
  CHECK((call.metadata == Metadata{{"Y", ""}, {"X", ""}}));
}

TEST_CASE_METHOD(Intercepted, "an observer that throws keeps nobody else from seeing the end") {
  thrower = GENERATE("Y", "B");
  const Call& call = bed.start(bed.open(), kEcho);
  CHECK_THROWS_WITH(bed.network.run_for(1ms), thrower);
  CHECK(bed.finish(call) == kSuccess);
  CHECK(log == "abxyY0X0B0A0");
}

TEST_CASE_METHOD(Intercepted, "a client interceptor's exception goes to the caller") {
  thrower = "b";
  CHECK_THROWS_WITH(refusal_of(bed.open()), "b");
  CHECK(log == "abA2");
  bed.check_nothing_left();
}

TEST_CASE_METHOD(Intercepted, "a channel's call is intercepted once, however often it is tried") {
  int tries = 0;
  bed.server->serve(kSpare, [&](Request request) {
    const bool is_taken = ++tries % 2 == 0 && request.metadata().find("b");
    is_taken ? request.respond() : request.reject(absl::UnavailableError("busy"));
  });
  const Channel channel =
      must(Channel::create(*bed.client.host->endpoint(), bed.server.host->address()));
  for (int call = 0; call < 3; ++call) {
    bed.call(channel, kSpare);
    CHECK(std::exchange(log, {}) == "abxyY14X14xyY0X0B0A0");
  }
}

}  // namespace
}  // namespace rpc::test::behaviour
