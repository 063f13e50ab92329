#include "librpc/coroutine.h"

#include <vector>

#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

Task<> echo_twice(Session session, std::promise<std::string> result) {
  const Response first = co_await async_call(session, kEcho, as_bytes("a"), kPatient);
  const Response second = co_await async_call(session, kEcho, as_bytes("b"), kPatient);
  result.set_value(outcome_of(first) + outcome_of(second));
}

}  // namespace

TEST_CASE("Coroutines start on one thread, and finish on the endpoint's") {
  Pair pair;
  const LoopThread server(pair.server);
  const LoopThread client(pair.client);
  std::vector<std::future<std::string>> results;
  std::vector<Task<>> kept;
  for (int round = 0; round < 1000; ++round) {
    std::promise<std::string> result;
    results.push_back(result.get_future());
    Task<> task = echo_twice(pair.session, std::move(result));
    if (round % 8 == 0) std::this_thread::yield();
    if (round % 2 == 0) kept.push_back(std::move(task));
  }
  for (std::future<std::string>& result : results) REQUIRE(result.get() == "ab");
  for (Task<>& task : kept) REQUIRE(eventually([&] { return task.done(); }));
}

TEST_CASE("run_task returns when its task finishes on a channel's own thread") {
  Endpoint server = make_endpoint();
  const Channel channel =
      must(Channel::create(server.address(), {.endpoint = {.transport = "udp"}}));
  const LoopThread loop(server);
  Endpoint idle = make_endpoint();
  for (int round = 0; round < 100; ++round)
    REQUIRE(outcome_of(run_task(idle, async_call(channel, kEcho, as_bytes("a"), kPatient))) == "a");
}

TEST_CASE("A worker handler may be a coroutine, which goes on in the loop after it waits") {
  std::thread::id before;
  std::thread::id after;
  Pair pair;
  pair.server.serve_on_workers(kWork, [&](Request request) -> Task<> {
    before = std::this_thread::get_id();
    Response response = co_await async_call(request.session(), kEcho, request.payload());
    after = std::this_thread::get_id();
    request.respond(response.take_payload());
  });
  std::thread::id loop;
  {
    const LoopThread server(pair.server);
    loop = server.id();
    CHECK(ask(pair.session, kWork, "back") == "back");
  }
  pair.server = make_endpoint();
  CHECK(before != loop);
  // If the response was already there, the coroutine never left the worker.
  CHECK((after == loop || after == before));
}

}  // namespace rpc::test::threads
