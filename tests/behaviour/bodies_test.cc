// Bodies: how they travel, where they land, and when their memory is the application's again.
#include <functional>
#include <stdexcept>
#include <thread>

#include "librpc/typed.h"
#include "tests/behaviour/bodies_bed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

constexpr std::size_t kFragmentBytes = 1408;

/// The second polls seldom, and so takes its fragments in runs.
sim::HostOptions any_host() {
  return GENERATE(sim::HostOptions(),
                  sim::HostOptions{.poll_cost = 5us, .has_rx_timestamps = false});
}

TEST_CASE("bodies in pieces of any size travel both ways, and land where they are told to") {
  const auto [security, loss] =
      GENERATE(std::pair("auto", 0.0), std::pair("auto", 0.1), std::pair("psk", 0.1));
  const bool is_placed = GENERATE(false, true);
  const SettingTexts settings = shared_credentials(security);
  BodiesBed bed({.server = settings, .client = settings, .hosts = any_host()});
  const Session session = bed.open();
  bed.network.set_faults(
      {.loss = loss, .duplication = loss, .reordering = 2 * loss, .late_read = loss});
  const Metadata metadata{{"k", std::string(2000, 'v')}};
  struct Shape {
    std::size_t header, body, piece;
  };
  for (const Shape shape : {Shape{0, 1, 1},
                            {5, kFragmentBytes - 1, 1},
                            {kFragmentBytes - 2, kFragmentBytes, 700},
                            {kFragmentBytes - 1, kFragmentBytes + 1, kFragmentBytes},
                            {kMaxHeaderBytes, 3 * kFragmentBytes, kFragmentBytes + 1},
                            {100, 300'000, 4096}}) {
    CAPTURE(security, loss, is_placed, shape.body);
    bed.server->serve(kEchoBody, bed.echo_body(),
                      is_placed ? bed.placing(shape.piece + 3) : ServeOptions());
    bed.piece_bytes = shape.piece;
    const auto& response =
        bed.send(session, kEchoBody, shape.body, is_placed ? shape.body : 0,
                 {.metadata = shape.body % 2 == 0 ? &metadata : nullptr}, pattern(shape.header, 1));
    CHECK(bed.is_echoed(response, shape.body));
    CHECK(same_bytes(response->payload(), pattern(shape.header, 1)));
    CHECK((bed.was_placed == is_placed && bed.memory.holds(response->body()) == is_placed));
  }
  CHECK(bed.server.handled == 6);
  bed.check_memory();
}

TEST_CASE("a list of pieces can be sliced, and each piece is released once by its last user") {
  const Buffer bytes = pattern(100);
  int releases = 0;
  Body body(Bytes(bytes).first(30), [&] { ++releases; });
  body.append(Body(Bytes(bytes).subspan(30), [&] { releases += 10; }));
  Body part = body.slice(25, 10);
  CHECK_THROWS_AS(body.slice(95, 6), UsageError);
  body = {};
  CHECK(same_bytes(contents_of(part), Bytes(bytes).subspan(25, 10)));
  CHECK((part.pieces().size() == 2 && releases == 0));
  part = {};
  CHECK(releases == 11);
}

TEST_CASE("a header or a body over its limit is refused") {
  BodiesBed bed({.client = {{"max_message_bytes", "50000"}}});
  const auto [header, size] = GENERATE(std::pair<std::size_t, std::size_t>(kMaxHeaderBytes + 1, 1),
                                       std::pair<std::size_t, std::size_t>(0, 50'001));
  Body body = bed.memory.body(pattern(size));
  const Session session = bed.open();
  const Response request = session.call_and_wait(kEchoBody, pattern(header), {.body = &body});
  CHECK(Ending{request.cause(), request.execution()} == not_run(Cause::kMessageTooLarge));
  bed.server->serve(kSpare, [&body, answer = pattern(header)](Request asked) {
    asked.response_body() = std::move(body);
    asked.respond(answer);
  });
  CHECK(bed.call(session, kSpare) == ran(Cause::kMessageTooLarge));
  bed.check_memory();
}

TEST_CASE("a typed method on a worker has bodies too") {
  constexpr rpc::Method<int, int> kTyped{kSpare};
  BodiesBed bed;
  const auto handler = [](int number, Request& request) {
    request.response_body() = request.body().slice(0, number);
    return number + 1;
  };
  serve_on_workers(*bed.server.host->endpoint(), kTyped, handler, bed.placing());
  {
    const Body body = bed.memory.body(pattern(20'000), 999);
    const Reply<int> reply = call_and_wait(bed.open(), kTyped, 5000, {.body = &body});
    CHECK(reply.value_or(0) == 5001);
    CHECK(same_bytes(contents_of(reply.body()), pattern(5000)));
  }
  CHECK(bed.placements == 1);
  bed.check_memory();
}

TEST_CASE("place_body sees the head first, and a body that it turns away is hardly sent") {
  using Placed = absl::StatusOr<Destination>;
  constexpr std::size_t kSize = 200'000;
  BodiesBed bed({.server = {{"unscheduled_bytes", "5000"}}}, GENERATE(false, true));
  const std::pair<std::function<Placed()>, Ending> cases[] = {
      {[] { return absl::ResourceExhaustedError("full"); }, not_run(Cause::kRejected)},
      {[&] { return bed.memory.destination(kSize - 1); }, not_run(Cause::kMessageTooLarge)},
      {[]() -> Placed { throw std::runtime_error("as planned"); }, not_run(Cause::kHandlerThrew)},
      {[] { return Destination(); }, kSuccess}};
  const Session session = bed.open();
  const Metadata metadata{{"k", "v"}};
  for (const auto& [place, ending] : cases) {
    const auto check_and_place = [&, &place = place](const IncomingBody& body) {
      CHECK((as_text(body.header) == "key" && body.size == kSize && body.metadata == metadata &&
             body.method == kEchoBody && body.session == bed.server.events.at(0).session));
      return place();
    };
    bed.server->serve(kEchoBody, bed.echo_body(), {.place_body = check_and_place});
    bed.network.reset_stats();
    const auto& response =
        bed.send(session, kEchoBody, kSize, 0, {.metadata = &metadata}, as_bytes("key"));
    CHECK(bed.await(response) == ending);
    CHECK((response->ok() || bed.server.host->downlink_stats().bytes < 6000));
  }
  CHECK((bed.server.handled == 1 && !bed.was_placed));
  bed.check_memory();
}

TEST_CASE("a body that arrives before its head is asked for again, and is placed once") {
  BodiesBed bed({.hosts = any_host()});
  bed.server->serve(kEchoBody, bed.echo_body(), bed.placing());
  const Session session = bed.open();
  bed.lose_next(wire::FrameType::kRequestFragment);
  const std::size_t size = GENERATE(10, 5000, 200'000);
  CHECK(bed.is_echoed(bed.send(session, kEchoBody, size, 0, {}, pattern(GENERATE(0, 3000))), size));
  CHECK((bed.was_placed && bed.placements == 1));
  bed.check_memory();
}

TEST_CASE("a placed body waits for the budget, and one that stalls is placed again") {
  BodiesBed bed({.server = {{"max_message_bytes", "300000"}, {"receive_budget_bytes", "300000"}}});
  bed.server->serve(kEchoBody, bed.echo_body(), bed.placing());
  const Node& other = bed.add_node();
  const Session second = bed.open(other);
  const auto& stalled = bed.send(bed.open(), kEchoBody, 300'000);
  bed.run_until([&] { return bed.placements == 1; });
  bed.network.partition(*bed.client.host, *bed.server.host);
  const auto& waiting = bed.send(second, kEchoBody, 200'000);
  bed.network.run_for(50ms);
  CHECK(bed.placements == 1);
  CHECK(bed.is_echoed(waiting, 200'000));
  bed.network.heal(*bed.client.host, *bed.server.host);
  CHECK(bed.is_echoed(stalled, 300'000));
  CHECK((bed.placements == 3 && bed.server.counters().messages_evicted == 1));
  bed.check_memory();
}

TEST_CASE("a call that is returned to its caller keeps its body") {
  BodiesBed bed({.server = {{"max_pending_requests", "2"}}}, GENERATE(false, true));
  bed.server->serve(kEchoBody, bed.echo_body(), bed.placing());
  const Session session = bed.open();
  const auto& response = bed.send(session, kEchoBody, 200'000, 200'000);
  bed.run_until([&] { return bed.placements == 1; });
  // These take the peer's share while the body is on its way.
  bed.start(session, kHold);
  bed.start(session, kHold);
  bed.network.run_for(10ms);
  CHECK(!response.has_value());
  bed.run_until([&] { return bed.server.held.clear(), response.has_value(); });
  CHECK((bed.is_echoed(response, 200'000) && bed.placements == 2));
  bed.check_memory();
}

TEST_CASE("a body that is left to a full pool waits, unless its call has a deadline") {
  BodiesBed bed({.server = {{"memory_limit_bytes", "16MiB"}, {"max_message_bytes", "4MiB"}}});
  bed.server->serve(kEchoBody, bed.echo_body(),
                    {.place_body = [](const IncomingBody&) { return Destination(); }});
  std::vector<MsgBuf> taken(12);
  for (MsgBuf& buffer : taken) buffer = must(bed.server->allocate(1 << 20));
  const Session session = bed.open();
  CHECK(bed.await(bed.send(session, kEchoBody, 1 << 20, 0, {.timeout = 1s})) ==
        not_run(Cause::kOverloaded));
  const auto& patient = bed.send(session, kEchoBody, 1 << 20);
  bed.network.run_for(100ms);
  taken.clear();
  CHECK(bed.is_echoed(patient, 1 << 20));
}

TEST_CASE("a response that is too large for the caller's memory fails, and loses nothing") {
  BodiesBed bed;
  const std::size_t size = GENERATE(100, 20'000);
  const Session session = bed.open();
  const Channel channel =
      must(Channel::create(*bed.client.host->endpoint(), {bed.server.host->address()}));
  Buffer room(size - 1);
  const CallOptions options{.timeout = 1s, .response_buffer = room};
  // A worker's call is one from another thread.
  bed.client->serve_on_workers(kSpare, [&](Request request) {
    bed.responses.emplace_back(session.call_and_wait(kDownload, download(size), options));
    request.respond();
  });
  bed.call(bed.server.events.at(0).session, kSpare);
  bed.responses.emplace_back(session.call_and_wait(kDownload, download(size), options));
  bed.responses.emplace_back(channel.call_and_wait(kDownload, download(size), options));
  bed.send(session, kEchoBody, size, size - 1);
  bed.send(channel, kEchoBody, size, size - 1);
  for (const auto& response : bed.responses) {
    CHECK(bed.await(response) == ran(Cause::kMessageTooLarge));
    CHECK(same_bytes(joined(contents_of(response->body()), response->payload()), pattern(size)));
  }
  CHECK((bed.responses.size() == 5 && room == Buffer(size - 1)));
  bed.check_memory();
}

TEST_CASE("however and whenever a call ends, its memory comes back and is then left alone") {
  using Action = void (*)(BodiesBed&, const Session&);
  const Action endings[] = {
      [](BodiesBed& bed, const Session& session) { session.cancel(bed.last_call); },
      [](BodiesBed& bed, const Session&) { bed.server.host->stall(20ms); },
      [](BodiesBed& bed, const Session&) { bed.server.host->crash(); },
      [](BodiesBed& bed, const Session&) { bed.client.host->stop(); },
      [](BodiesBed& bed, const Session&) { bed.client.host->fail_device(absl::DataLossError("")); },
  };
  const bool is_direct = GENERATE(false, true);
  for (std::size_t ending = 0; ending < std::size(endings); ++ending) {
    // The call takes longer than the last of these, so each ends it at another stage.
    for (const Duration after : {0us, 5us, 12us, 20us, 30us, 45us}) {
      CAPTURE(is_direct, ending, after.count());
      BodiesBed bed({.network = {.faults = {.late_read = 0.2}}}, is_direct);
      bed.fabric.delay = [] { return 3us; };
      bed.piece_bytes = 10'000;
      bed.server->serve(kEchoBody, bed.echo_body(), bed.placing(10'000));
      const Session session = bed.open();
      const auto& response = bed.send(session, kEchoBody, 80'000, 80'000, {.timeout = 10ms});
      bed.network.run_for(after);
      endings[ending](bed, session);
      CHECK(bed.await(response) != kSuccess);
      bed.check_memory();
    }
  }
}

TEST_CASE("registered memory has a key for the device, and may not overlap other such memory") {
  BodiesBed bed({}, /*has_direct_transfers=*/true);
  const Session session = bed.open();
  const Buffer cache = pattern(100'000);
  const auto is_sent_with_key = [&] {
    bool has_key = false;
    bed.fabric.fails = [&](DirectFault) {
      for (const auto& [offer, pieces] : bed.fabric.exposed) has_key = pieces[0].key.has_value();
      return false;
    };
    const Body body(Bytes(cache).subspan(1000));
    CHECK(bed.call(session, kSink, {}, {.body = &body}) == kSuccess);
    return has_key;
  };
  CHECK(!is_sent_with_key());
  RegisteredMemory registered = must(bed.client->register_memory(cache));
  CHECK(is_sent_with_key());
  CHECK(absl::IsAlreadyExists(bed.client->register_memory(Bytes(cache).last(1)).status()));
  CHECK(absl::IsInvalidArgument(bed.client->register_memory({}).status()));
  std::jthread([&] { registered = {}; }).join();
  CHECK(!is_sent_with_key());
  registered = must(bed.client->register_memory(Bytes(cache).last(1)));

  const RegisteredMemory shared = must(session.allocate_shared(5000));
  bed.client.host->stop();
  CHECK(same_bytes(shared.bytes().first(5000), Buffer(5000)));
}

}  // namespace
}  // namespace rpc::test::behaviour
