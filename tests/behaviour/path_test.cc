// A session carries on when its path narrows, or its initiator's address changes.
#include <algorithm>
#include <array>
#include <memory>

#include "tests/behaviour/load.h"
#include "tests/support/captured_log.h"
#include "tests/support/credentials.h"
#include "tests/support/datagrams.h"

namespace rpc::test::behaviour {
namespace {

Setup with_any_security(const sim::NetworkOptions& network = {}) {
  const SettingTexts settings = shared_credentials(GENERATE("auto", "psk"));
  return {settings, settings, network};
}

/// `from` is null for both directions.
void narrow(Testbed& bed, std::size_t bytes, const sim::Host* from = nullptr) {
  bed.network.set_filter([=](const sim::Datagram& datagram) {
    return datagram.data.size() <= bytes || (from != nullptr && &datagram.from != from);
  });
}

/// Large calls, calls that fill a datagram, and small ones that are packed into full datagrams.
void check_mixed_calls(Testbed& bed, const Session& session) {
  const std::size_t handled = bed.server.handled;
  std::vector<std::size_t> sizes(64, 100);
  sizes.insert(sizes.end(), {100'000, 1380, 3000});
  std::vector<const Call*> calls;
  calls.reserve(sizes.size());
  for (const std::size_t size : sizes)
    calls.push_back(&bed.start(session, kEcho, pattern(size, calls.size())));
  REQUIRE(bed.finish_all() == 0);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    REQUIRE((calls[index]->payload == pattern(sizes[index], index)));
  }
  CHECK(bed.server.handled == handled + calls.size());
}

TEST_CASE("calls carry on when the path narrows in mid-session") {
  const auto [mtu, carried] =
      GENERATE(std::pair(1500U, 1272U), std::pair(1500U, 256U), std::pair(9000U, 1472U));
  Testbed bed(with_any_security({.mtu = mtu}));
  const std::array sessions{bed.open(), bed.open()};
  check_mixed_calls(bed, sessions[0]);
  const CapturedLog log;
  narrow(
      bed, carried,
      std::array<sim::Host*, 3>{nullptr, bed.client.host, bed.server.host}.at(GENERATE(0, 1, 2)));
  const Time narrowed_at = bed.network.now();
  check_mixed_calls(bed, sessions[0]);
  CHECK(bed.network.now() - narrowed_at < 500ms);
  CHECK_THAT(log.text(), has_text("so they go in pieces"));

  // The other session need not find out for itself.
  const std::uint64_t blocked = bed.network.stats().blocked_packets;
  check_mixed_calls(bed, sessions[1]);
  CHECK(bed.network.stats().blocked_packets == blocked);
  bed.check_nothing_left();
}

TEST_CASE("the same, while packets are lost, repeated, reordered and refused") {
  Testbed bed(with_any_security({.seed = GENERATE(range(1U, 11U))}));
  const Session session = bed.open();
  bed.network.set_faults(
      {.loss = 0.05, .duplication = 0.1, .reordering = 0.1, .partial_send = 0.2});
  for (const std::size_t carried : {1472, 1000, 500}) {
    bed.network.schedule(50us, [&bed, carried] { narrow(bed, carried); });
    check_mixed_calls(bed, session);
  }
  CHECK(bed.server.counters().malformed_packets + bed.client.counters().malformed_packets == 0);
}

TEST_CASE("acknowledgements of many ranges get through a path that has narrowed only for them") {
  Testbed bed(with_any_security());
  const Session session = bed.open();
  REQUIRE(bed.call(session, kSink, pattern(3'000'000)) == kSuccess);
  bed.network.run_for(300ms);
  // Every other packet of a window is lost, and so are the first acknowledgements, which are short.
  const Time heard_from = bed.network.now() + 1ms;
  int sent = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from == bed.server.host)
      return datagram.data.size() <= 256 && bed.network.now() >= heard_from;
    ++sent;
    return sent % 2 == 0 || sent > 100;
  });
  // The server sends no data, whose loss would start a search for the path's MTU.
  for (int call = 0; call < 100; ++call) bed.start(session, kHold, pattern(1300));
  bed.network.run_for(1s);
  CHECK(bed.server.held.size() == 100);
}

TEST_CASE("whole datagrams come back once the path carries them, and loss alone cuts none") {
  Testbed bed;
  const Session session = bed.open();
  if (GENERATE(true, false)) {
    narrow(bed, 1000);
    check_mixed_calls(bed, session);
    bed.network.set_filter(nullptr);
    bed.network.run_for(2s);
    CHECK(bed.echoes(session));
    bed.network.run_for(1ms);
  }
  bed.network.set_faults({.loss = 0.1});
  const std::deque<Sent>& sent = bed.capture();
  CHECK(bed.echoes(session, 1 << 20));
  CHECK(std::ranges::none_of(sent, [](const Sent& datagram) {
    return decode<wire::Kind>(datagram.data) == wire::Kind::kPiece;
  }));
}

// A full queue that is limited in bytes has room for small packets more often than for large ones.
TEST_CASE("datagrams stay whole while some get through, even if every large probe is lost") {
  Testbed bed({.server = {}, .client = {{"cc", "none"}}});
  const Session session = bed.open();
  const CapturedLog log;
  int large_packets = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    const bool is_data = decode<wire::Kind>(datagram.data) == wire::Kind::kData;
    return datagram.data.size() < 1000 || (is_data && ++large_packets % 2 == 0);
  });
  const Call& call = bed.start(session, kEcho, pattern(3'000'000));
  REQUIRE(bed.finish_all() == 0);
  CHECK(call.payload.size() == 3'000'000);
  CHECK_THAT(log.text(), !has_text("so they go in pieces"));
}

TEST_CASE("a session that opens on a narrow path agrees on datagrams that fit") {
  const auto [carried, agreed] =
      GENERATE(std::pair(1472U, 1452U), std::pair(1392U, 1352U), std::pair(600U, 548U));
  Testbed bed(with_any_security({.mtu = 9000}));
  narrow(bed, carried, GENERATE(true, false) ? bed.client.host : bed.server.host);
  const Session session = bed.client.connect(bed.server);
  const Call& call = bed.start(session, kEcho);
  CHECK(bed.finish(call) == kSuccess);
  CHECK(call.took < 200ms);
  CHECK(session.stats().max_datagram_bytes == agreed);
  check_mixed_calls(bed, session);
  CHECK(bed.server.counters().sessions_connected == 1);
}

TEST_CASE("the same on a path so long that the steps outlast peer_timeout_ms") {
  Testbed bed({.network = {.base_rtt = 200ms}});
  narrow(bed, 600);
  CHECK(bed.echoes(bed.client.connect(bed.server)));
}

TEST_CASE("a call that ran from a packet that was damaged further on is not said not to have") {
  Testbed bed;
  const Session session = bed.open();
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from != bed.client.host) return true;
    Buffer damaged = joined({}, datagram.data);
    // The type of the last frame.
    damaged.at(damaged.size() - sizeof(wire::FrameHeader) - sizeof(wire::RequestHeader)) =
        std::byte{99};
    bed.network.inject(datagram.from, datagram.to, damaged);
    return false;
  });
  const Call& call = bed.start(session, kHold);
  bed.start(session, kHold);
  bed.run_until_held(1);
  bed.server.host->stop();
  CHECK(bed.finish(call) == maybe_run(Cause::kShuttingDown));
}

TEST_CASE("a call does not wait for ever on a path that carries only probes") {
  Testbed bed;
  const Session session = bed.open();
  narrow(bed, 64);
  const Call& call = bed.start(session, kEcho, pattern(GENERATE(100, 100'000)));
  bed.finish(call);
  CHECK(call.ending.cause == Cause::kPeerSilent);
  CHECK_THAT(message_of(call.status), has_text("no data has reached it"));
  CHECK(call.took > 20s);
  CHECK(call.took < 30s);
}

TEST_CASE("behind a policer a large call gets most of the rate, in whole datagrams") {
  const double bytes_per_second = GENERATE(1e6, 10e6, 50e6, 500e6) / 8;
  const double depth = GENERATE(4000, 30'000);
  const std::string cc = GENERATE("swift", "timely", "dcqcn", "none");
  CAPTURE(bytes_per_second, depth, cc);
  Testbed bed({.server = {}, .client = {{"cc", cc}}});
  const Session session = bed.open();
  const CapturedLog log;
  double tokens = depth;
  Time filled_at = bed.network.now();
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.from != bed.client.host) return true;
    const std::chrono::duration<double> passed =
        bed.network.now() - std::exchange(filled_at, bed.network.now());
    tokens = std::min(depth, tokens + bytes_per_second * passed.count());
    const auto size = static_cast<double>(datagram.data.size());
    if (size > tokens) return false;
    tokens -= size;
    return true;
  });
  const Call& call = bed.start(session, kSink, pattern(300'000));
  CHECK(bed.finish(call) == kSuccess);
  CHECK(std::chrono::duration<double>(call.took).count() < 3 * 300'000 / bytes_per_second);
  CHECK_THAT(log.text(), !has_text("so they go in pieces"));
}

/// Shows the client to the server under one of two other addresses.
struct Nat {
  explicit Nat(Testbed& bed) {
    for (std::size_t index = 0; index < hosts.size(); ++index) {
      hosts.at(index) = &bed.network.add_host();
      transports.at(index) = must(hosts.at(index)->open_transport());
    }
    bed.network.set_filter([this, &bed](const sim::Datagram& datagram) {
      sim::Host* const outside = hosts.at(mapping);
      if (&datagram.from == bed.client.host) {
        bed.network.inject(*outside, *bed.server.host, datagram.data);
        sent.push_back(joined({}, datagram.data));
      } else if (&datagram.to == outside) {
        bed.network.inject(*bed.server.host, *bed.client.host, datagram.data);
      } else {
        misdirected_bytes += datagram.data.size();
      }
      return false;
    });
  }

  std::array<sim::Host*, 2> hosts{};
  std::array<std::unique_ptr<Transport>, 2> transports;
  std::size_t mapping = 0;
  std::vector<Buffer> sent;
  std::size_t misdirected_bytes = 0;
};

TEST_CASE("sessions follow their initiator to a new address, with calls under way") {
  Testbed bed(with_any_security());
  Nat nat(bed);
  const std::vector<Session> sessions = connect_many(bed, bed.client, GENERATE(1, 20));
  for (int move = 0; move < 3; ++move) {
    for (const Session& session : sessions) {
      bed.start(session, kHold, pattern(5000));
      bed.start(session, kEcho, pattern(50'000));
    }
    bed.run_until_held(sessions.size());
    nat.mapping ^= 1;
    const Time moved_at = bed.network.now();
    for (Request& request : std::exchange(bed.server.held, {})) request.respond(pattern(5000));
    for (const Session& session : sessions) bed.start(session, kEcho);
    CHECK(bed.finish_all() == 0);
    CHECK(bed.network.now() - moved_at < 100ms);
  }
  CHECK(bed.server.handled == 9 * sessions.size());
  CHECK(bed.echoes(bed.client.connect(bed.server)));
  bed.check_nothing_left();
}

TEST_CASE("a session does not follow packets that are replayed from another address") {
  Testbed bed(with_any_security());
  Nat nat(bed);
  const Session session = bed.open();
  for (int move = 0; move < 2; ++move) {
    nat.mapping ^= 1;
    CHECK(bed.echoes(session));
  }
  bed.network.run_for(1s);
  nat.misdirected_bytes = 0;
  for (const Buffer& datagram : std::vector(nat.sent)) {
    if (decode<wire::Kind>(datagram) != wire::Kind::kPath) continue;
    bed.network.inject(*nat.hosts[1], *bed.server.host, datagram);
  }
  check_mixed_calls(bed, session);
  CHECK(nat.misdirected_bytes == 0);
}

TEST_CASE("an idle session is heard from often enough to keep a NAT's mapping") {
  Testbed bed;
  const Session session = bed.open();
  bed.network.run_for(1s);
  for (int minute = 0; minute < 10; ++minute) {
    const std::uint64_t before = bed.client.counters().packets_sent;
    bed.network.run_for(55s);
    CHECK(bed.client.counters().packets_sent > before);
  }
}

}  // namespace
}  // namespace rpc::test::behaviour
