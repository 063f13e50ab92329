// A Channel with a thread of its own, which lends its endpoint, and a bound one used from outside.
#include <atomic>
#include <cstdlib>
#include <optional>
#include <vector>

#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

/// A running server, which echoes `kEcho` and never answers `kWork`.
struct Service {
  explicit Service(const std::string& transport = "udp")
      : endpoint(make_endpoint({{"address", transport + "://127.0.0.1:0"}})),
        target(transport + "://" + endpoint.address()) {
    endpoint.serve(kWork, [this](Request request) {
      held.push_back(std::move(request));
      is_holding.count_down();
    });
    thread.emplace(endpoint);
  }

  Endpoint endpoint;
  std::string target;
  std::vector<Request> held;
  Latch is_holding;
  std::optional<LoopThread> thread;
};

ChannelOptions patient_channel(std::vector<ClientInterceptor> interceptors = {}) {
  return {.endpoint = {.peer_timeout_ms = 30'000,
                       .settings = {{"spin_us", "0"}, {"hugepages", "off"}},
                       .client_interceptors = std::move(interceptors)}};
}

/// Calls in every way from one thread, and returns how many ended wrongly.
int use_in_every_way(const Channel& channel, int thread, bool inspects) {
  int wrong = 0;
  for (int round = 0; round < 120; ++round) {
    const std::string text = std::to_string(thread * 1000 + round).append(round % 7 * 500, '.');
    if (round % 8 < 5) {
      wrong += ask(channel, kEcho, text) != text ? 1 : 0;
    } else if (round % 8 == 5) {
      wrong += outcome_of(start(channel, kEcho, text).get()) != text ? 1 : 0;
    } else if (round % 8 == 6) {
      CallId id;
      std::future<Response> response = start(channel, kWork, {}, kPatient, &id);
      channel.cancel(id);
      wrong += response.get().cause() != Cause::kCancelled ? 1 : 0;
    } else if (inspects) {
      wrong += channel.servers().size() != 1 || channel.stats().methods.empty() ? 1 : 0;
      // The endpoint is lent only when no callers have overlapped for a while.
      std::this_thread::sleep_for((round + thread) % 3 * 6ms);
    }
  }
  return wrong;
}

int use_from_threads(const Channel& channel, int count, bool inspects) {
  std::vector<std::future<int>> users(count);
  for (int thread = 0; thread < count; ++thread)
    users[thread] = std::async(std::launch::async, use_in_every_way, channel, thread, inspects);
  int wrong = 0;
  for (std::future<int>& user : users) wrong += user.get();
  return wrong;
}

TEST_CASE("a channel's own thread serves callers that are alone, and ones that overlap") {
  const Service service(GENERATE("udp", "shm"));
  const Channel channel = must(Channel::create(service.target, patient_channel()));
  CHECK(use_from_threads(channel, GENERATE(1, 4), /*inspects=*/true) == 0);
  CHECK(eventually([&] { return channel.stats().counters.pending_calls == 0; }));
}

TEST_CASE("a bound channel is used from workers and other threads, and dropped by one") {
  const Service service;
  Endpoint middle = make_endpoint();
  Channel channel = must(Channel::create(middle, service.target));
  middle.serve_on_workers(kOther, [&](Request request) {
    request.respond(
        channel.call_and_wait(kEcho, request.payload(), {.parent = &request}).payload());
  });
  const std::string address = middle.address();
  LoopThread loop(middle);
  auto others = std::async(std::launch::async, use_from_threads, channel, 2, false);
  CHECK(use_from_threads(channel, 1, /*inspects=*/false) == 0);
  const Channel outer = must(Channel::create(address, patient_channel()));
  CHECK(ask(outer, kOther, "through") == "through");
  CHECK(std::exchange(others, {}).get() == 0);
  CHECK_THROWS_AS(channel.servers(), UsageError);
  std::future<Response> last = start(channel, kEcho, "last");
  channel = {};
  CHECK(outcome_of(last.get()) == "last");
  CHECK(eventually([&] { return loop.run([&] { return middle.counters().open_sessions; }) == 1; }));
}

TEST_CASE("a caller that has borrowed the endpoint runs no other's callback, and blocks no call") {
  const Service service;
  const std::thread::id borrower = std::this_thread::get_id();
  std::atomic<int> on_borrower = 0;
  const auto note_thread = [&](const Response&) {
    on_borrower += std::this_thread::get_id() == borrower ? 1 : 0;
  };
  Channel channel;
  std::vector<std::future<void>> intruders;
  bool was_blocked = false;
  const auto intrude = [&] {
    for (int call = 0; call < 2; ++call) {
      channel.call(kOther, Bytes(), {.timeout = 0s}, note_thread).IgnoreError();
      std::this_thread::sleep_for(2ms);
    }
  };
  // The observer of a blocking call runs on the caller's thread only if that is polling.
  const auto intrude_on_borrower = [&](const Response&) {
    if (std::this_thread::get_id() != borrower || was_blocked) return;
    intruders.push_back(std::async(std::launch::async, intrude));
    was_blocked = intruders.back().wait_for(kPatience) != std::future_status::ready;
  };
  channel = must(Channel::create(service.target, patient_channel({[&](OutgoingCall& call) {
                                   if (call.method == kOther) call.on_end.emplace_back(note_thread);
                                   if (call.method == kEcho)
                                     call.on_end.emplace_back(intrude_on_borrower);
                                   return absl::OkStatus();
                                 }})));
  CHECK(eventually(
      [&] { return ask(channel, kEcho).empty() && (was_blocked || intruders.size() >= 10); }));
  intruders.clear();
  channel = {};
  CHECK(!was_blocked);
  CHECK(on_borrower == 0);
}

TEST_CASE("a resolver never runs on a caller that has borrowed the endpoint") {
  const Service service;
  const std::thread::id borrower = std::this_thread::get_id();
  std::atomic<int> resolutions = 0;
  std::atomic<int> on_borrower = 0;
  int loans = 0;
  ChannelOptions options = patient_channel({[&](OutgoingCall& call) {
    call.on_end.emplace_back([&](const Response&) {
      if (std::this_thread::get_id() == borrower) ++loans;
    });
    return absl::OkStatus();
  }});
  options.resolve_interval = 15ms;
  const auto resolver = [&](const TargetUpdate& update) {
    ++(std::this_thread::get_id() == borrower ? on_borrower : resolutions);
    update(std::vector{service.target});
  };
  const Channel channel = must(Channel::create(resolver, options));
  const auto call_once = [&] { return ask(channel, kEcho).empty(); };
  CHECK(eventually([&] { return call_once() && loans > 100 && resolutions + on_borrower > 10; }));
  CHECK(on_borrower == 0);
}

TEST_CASE("the observers of a stream or a blocking call never run on another thread's borrower") {
  const Service service;
  const std::thread::id borrower = std::this_thread::get_id();
  std::atomic<int> on_borrower = 0;
  const Channel channel =
      must(Channel::create(service.target, patient_channel({[&](OutgoingCall& call) {
                             if (call.method == kOther) {
                               call.on_end.emplace_back([&](const Response&) {
                                 on_borrower += std::this_thread::get_id() == borrower ? 1 : 0;
                               });
                             }
                             return absl::OkStatus();
                           }})));
  const bool is_stream = GENERATE(true, false);
  std::atomic<bool> is_done = false;
  const std::jthread other([&] {
    for (int round = 0; round < 40; ++round) {
      // The endpoint is lent only when no callers have overlapped for a while.
      std::this_thread::sleep_for(12ms);
      if (!is_stream) channel.call_and_wait(kOther, Bytes(), {.timeout = 0s});
      if (is_stream) channel.open_stream(kOther, {}, {.timeout = 0s}).value().finish_and_wait();
    }
    is_done = true;
  });
  while (!is_done) ask(channel, kEcho);
  CHECK(on_borrower == 0);
}

TEST_CASE("a resolver is not called after a callback has dropped the channel's last handle") {
  const Service service;
  ChannelOptions options = patient_channel();
  options.resolve_interval = 1ns;
  std::atomic<bool> is_dropped = false;
  std::atomic<bool> was_called_late = false;
  auto capture = std::make_shared<int>();
  const std::weak_ptr<int> resolver_lives = capture;
  Channel channel = must(Channel::create(
      [&, capture = std::move(capture)](const TargetUpdate& update) {
        if (is_dropped) was_called_late = true;
        update(std::vector{service.target});
      },
      options));
  Latch has_started;
  must(channel.call(kEcho, Bytes(), kPatient, [&](const Response&) {
    has_started.wait();
    channel = {};
    is_dropped = true;
  }));
  has_started.count_down();
  REQUIRE(eventually([&] { return is_dropped && resolver_lives.expired(); }));
  CHECK(!was_called_late);
}

TEST_CASE("an interceptor can wait for another thread's call, as when a token is renewed") {
  const Service service;
  Channel channel;
  bool was_lent = false;
  channel = must(Channel::create(
      service.target,
      patient_channel({[&, caller = std::this_thread::get_id()](OutgoingCall& call) {
        if (std::this_thread::get_id() != caller) return absl::OkStatus();
        call.on_end.emplace_back(
            [&, caller](const Response&) { was_lent = std::this_thread::get_id() == caller; });
        if (call.payload.empty()) return absl::OkStatus();
        const auto renew = [&] { return channel.call_and_wait(kEcho, Bytes(), kPatient).status(); };
        return std::async(std::launch::async, renew).get();
      }})));
  for (int round = 0; round < 3; ++round) {
    REQUIRE(eventually([&] { return ask(channel, kEcho).empty() && was_lent; }));
    REQUIRE(ask(channel, kEcho, "renew") == "renew");
  }
}

TEST_CASE("dropping a channel's last handle ends its calls, also from a callback") {
  const bool is_in_callback = GENERATE(false, true);
  Service service;
  Channel channel = must(Channel::create(service.target, patient_channel()));
  std::future<Response> held = start(channel, kWork);
  REQUIRE(service.is_holding.wait());
  if (is_in_callback) {
    const auto dropped = std::make_shared<Latch>();
    must(
        channel.call(kEcho, Bytes(), {}, [channel, dropped](const Response&) { dropped->wait(); }));
    channel = {};
    dropped->count_down();
  }
  channel = {};
  REQUIRE(held.wait_for(is_in_callback ? kPatience : 0s) == std::future_status::ready);
  const Response response = held.get();
  CHECK(response.cause() == Cause::kShuttingDown);
  CHECK(response.execution() == Execution::kUnknown);
  CHECK(
      eventually([&] { return service.thread->run([&] { return service.held[0].abandoned(); }); }));
}

TEST_CASE("a channel's thread outlives a callback that throws, as one that blocks does") {
  const Service service;
  const Channel channel = must(Channel::create(service.target, patient_channel()));
  std::promise<std::size_t> servers;
  must(channel.call(kEcho, Bytes(), {}, [&](const Response&) {
    servers.set_value(channel.servers().size());
    channel.call_and_wait(kEcho, Bytes());
  }));
  CHECK(servers.get_future().get() == 1);
  CHECK(outcome_of(start(channel, kEcho, "on").get()) == "on");
}

TEST_CASE("a channel is not made with a malformed address") {
  for (const char* list :
       {"", "127.0.0.1", "127.0.0.1:99999", "127.0.0.1:1,:", "none://127.0.0.1:1",
        "shm://127.0.0.1", "udp://127.0.0.1:1,shm://127.0.0.1:1"}) {
    INFO(list);
    CHECK(Channel::create(list).status().code() == absl::StatusCode::kInvalidArgument);
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
TEST_CASE("a channel leaves LIBRPC_ADDRESS to the program's server") {
  const Service service(GENERATE("udp", "shm"));
  const Service own(GENERATE("udp", "shm"));
  setenv("LIBRPC_ADDRESS", own.target.c_str(), 1);
  const absl::StatusOr<Channel> channel = Channel::create(service.target, patient_channel());
  unsetenv("LIBRPC_ADDRESS");
  CHECK(ask(must(channel), kEcho, "hello") == "hello");
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_CASE("a resolver's updates come from another thread, during calls and after the channel") {
  const std::array<Service, 2> services;
  std::promise<TargetUpdate> first;
  const auto resolver = [&, is_first = true](const TargetUpdate& update) mutable {
    if (std::exchange(is_first, false)) first.set_value(update);
  };
  Channel channel = must(Channel::create(resolver, patient_channel()));
  const TargetUpdate update = first.get_future().get();
  {
    const std::jthread mover([&](const std::stop_token& stop) {
      for (std::size_t turn = 0; !stop.stop_requested(); ++turn) {
        update(std::vector{services.at(turn % 2).target});
        std::this_thread::sleep_for(turn % 8 * 1ms);
      }
    });
    CHECK(use_from_threads(channel, 2, /*inspects=*/true) == 0);
    channel = {};
  }
  update(absl::UnavailableError("too late"));
}

TEST_CASE("a worker learns of a cancel that races with its asking, and with its answer") {
  constexpr int kCalls = 300;
  std::atomic<int> missed = 0;
  std::atomic<int> told_twice = 0;
  Pair pair;
  pair.server.serve_on_workers(kWork, [&](Request request) {
    request.on_abandoned([&, runs = 0]() mutable { told_twice += runs++; });
    if (!request.payload().empty()) {
      Latch stopped;
      const std::stop_callback watch(request.stop_token(), [&] { stopped.count_down(); });
      missed += stopped.wait() ? 0 : 1;
    }
    request.respond();
  });
  LoopThread server(pair.server);
  const LoopThread client(pair.client);
  for (int call = 0; call < kCalls; ++call) {
    CallId id;
    std::future<Response> response =
        start(pair.session, kWork, call % 2 == 0 ? "wait" : "", {}, &id);
    std::this_thread::sleep_for(call % 15 * 10us);
    pair.session.cancel(id);
    response.wait();
  }
  CHECK(eventually(
      [&] { return server.run([&] { return pair.server.counters().pending_requests; }) == 0; }));
  CHECK((missed == 0 && told_twice == 0));
}

TEST_CASE("a blocking call that times out unpolled keeps no view of its method's name") {
  Service service;
  Endpoint client = make_endpoint();
  const Channel channel = must(Channel::create(client, {service.target}));
  std::string name = "AMethodThatIsNamedAtRunTime";
  std::jthread([&] { channel.call_and_wait({kEcho, name}, Bytes(), {.timeout = 1ms}); }).join();
  std::ranges::fill(name, 'x');
  client.poll();
  const EndpointStats stats = client.stats();
  REQUIRE(stats.methods.size() == 1);
  CHECK(stats.methods.front().name == "AMethodThatIsNamedAtRunTime");
}

}  // namespace
}  // namespace rpc::test::threads
