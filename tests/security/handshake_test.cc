// Who gets a session, and what each side then knows of the other.
#include <stdexcept>

#include "lib/endpoint/security_setup.h"
#include "lib/packet/key_exchange.h"
#include "tests/behaviour/testbed.h"
#include "tests/support/captured_log.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

Setup both_with(std::string_view security) {
  return {.server = shared_credentials(security), .client = shared_credentials(security)};
}

/// The message with which a call on a new session fails.
std::string refusal(Testbed& bed, Cause cause, const SessionOptions& options = {}) {
  const Call& call = bed.start(bed.client->connect(bed.server.host->address(), options), kEcho);
  CHECK(bed.finish(call) == not_run(cause));
  CHECK(call.took < 10ms);
  bed.network.run_for(1ms);
  CHECK(bed.server.handled == 0);
  CHECK(bed.server.events.empty());
  return message_of(call.status);
}

bool is_kind(const sim::Datagram& datagram, wire::Kind kind) {
  return decode<wire::Kind>(datagram.data) == kind;
}

TEST_CASE("sealed calls of every size work in both directions, at the least and the usual MTU") {
  Setup setup = both_with(GENERATE("psk", "certificate"));
  setup.network.mtu = GENERATE(284, 1500);
  Testbed bed(setup);
  const Session session = bed.open();
  const Session back = bed.server.events.front().session;
  for (std::size_t size = 0; size < 1600; size += size % 1250 < 200 ? 1 : 50) {
    REQUIRE(bed.echoes(size % 2 == 0 ? session : back, size));
  }
  CHECK(bed.echoes(session, 3'000'000));
  session.close();
  bed.check_nothing_left();
  CHECK(back.state() == SessionState::kClosed);
  for (const Counters& counters : {bed.server.counters(), bed.client.counters()}) {
    CHECK(counters.unauthenticated_packets + counters.malformed_packets == 0);
    CHECK(counters.retransmissions == 0);
  }
}

TEST_CASE("sides whose security differs refuse each other, and never fall back") {
  const std::string server = GENERATE("auto", "psk", "certificate");
  const std::string client = GENERATE("auto", "psk", "certificate");
  if (server == client) return;
  Testbed bed({.server = shared_credentials(server), .client = shared_credentials(client)});
  const CapturedLog log;
  const auto on_wire = [](const std::string& mode) { return mode == "auto" ? "none" : mode; };
  CHECK_THAT(refusal(bed, Cause::kSecurityMismatch),
             has_text("its security is " + on_wire(server)));
  CHECK_THAT(log.text(), has_text("its security is " + on_wire(client)));
}

TEST_CASE("a wrong key is refused, and both sides are told why") {
  const CredentialDirectory files;
  Testbed bed({.server = files.with_keys("server", key_text('a')),
               .client = files.with_keys("client", key_text('b') + key_text('a'))});
  const CapturedLog log;
  CHECK_THAT(refusal(bed, Cause::kUnauthenticated), has_text("its key_file lacks the first key"));
  CHECK_THAT(log.text(), has_text("offered no key that is in this endpoint's key_file"));
  CHECK(bed.server.counters().sessions_refused == 1);
}

TEST_CASE("certificates are checked by both sides") {
  const CredentialDirectory files;
  const Certificate root = Certificate::authority("root");
  const Certificate other_root = Certificate::authority("other");
  const Certificate store({.alternative_names = "DNS:store.test"}, &root);
  const Certificate user({.common_name = "user"}, &root);
  const SessionOptions named{.server_name = "store.test"};
  Testbed bed({.server = files.with_certificate("server", store, root.pem()),
               .client = files.with_certificate("client", user, root.pem())});
  const CapturedLog log;

  SECTION("the server's name") {
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated), has_text("is not for 'host0'"));
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, {.server_name = "bank.test"}),
               has_text("is not for 'bank.test'") && has_text("set server_name"));
    for (const char* too_wide : {"", ".test"}) {
      CHECK_THAT(refusal(bed, Cause::kUnauthenticated, {.server_name = too_wide}),
                 has_text("is not a name"));
    }
    CHECK(bed.echoes(bed.client->connect(bed.server.host->address(), named)));
  }
  SECTION("the server's address") {
    files.with_certificate(
        "server", Certificate({.alternative_names = "DNS:host0,IP:10.0.0.1,IP:::1"}, &root),
        root.pem());
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, {.server_name = "10.0.0.2"}),
               has_text("is not for '10.0.0.2'"));
    CHECK(bed.echoes(bed.open()));
    for (const char* address : {"10.0.0.1:1", " HOST0.:1", "[::1]:1", "[::1%lo]:1"}) {
      CHECK(bed.echoes(bed.client->connect(bed.server.host->address(),
                                           {.server_name = detail::server_name_in(address)})));
    }
  }
  SECTION("the server's authority") {
    files.write("client.ca", other_root.pem());
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, named), has_text("not pass against ca_file"));
    CHECK_THAT(log.text(), has_text("it turned down this endpoint's certificate: unknown CA"));
  }
  SECTION("the client's authority") {
    files.with_certificate("client", Certificate({.common_name = "user"}, &other_root), root.pem());
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, named), has_text("certificate: unknown CA"));
    CHECK_THAT(log.text(), has_text("does not pass against ca_file"));
  }
  SECTION("a chain, through an issuer that is valid, has expired, or is no authority") {
    const auto use_issuer = [&](const CertificateSpec& spec) {
      const Certificate issuer(spec, &root);
      files.with_certificate("client", Certificate({.common_name = "user"}, &issuer), root.pem(),
                             issuer.pem());
    };
    use_issuer({.common_name = "a", .is_authority = true, .valid_from = -9h, .valid_until = -8h});
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, named), has_text("certificate expired"));
    CHECK_THAT(log.text(), has_text("certificate has expired"));
    use_issuer({.common_name = "b"});
    CHECK_THAT(refusal(bed, Cause::kUnauthenticated, named), has_text("it turned down"));
    use_issuer({.common_name = "c", .is_authority = true});
    CHECK(bed.echoes(bed.client->connect(bed.server.host->address(), named)));
  }
}

TEST_CASE("a handler and a caller can see whom they talk to") {
  const CredentialDirectory files;
  const Certificate root = Certificate::authority("root");
  const Certificate user(
      {.common_name = "Zoë", .alternative_names = "URI:spiffe://test/z,DNS:a.test,DNS:b.test"},
      &root);
  const Certificate store({.alternative_names = "DNS:store.test"}, &root);
  Testbed bed({.server = files.with_certificate("server", store, root.pem()),
               .client = files.with_certificate("client", user, root.pem())});
  bed.server->on_session_event(nullptr);
  const Session session =
      bed.client->connect(bed.server.host->address(), {.server_name = "store.test"});
  CHECK(session.peer_identity().name.empty());
  bed.start(session, kHold);
  bed.run_until_held(1);
  const PeerIdentity seen = bed.server.held.front().session().peer_identity();
  CHECK(seen.name == "Zoë");
  CHECK(seen.dns_names == std::vector<std::string>{"a.test", "b.test"});
  CHECK(seen.uris == std::vector<std::string>{"spiffe://test/z"});
  bed.server.host->stop();
  bed.finish_all();
  CHECK(session.peer_identity().name == "store.test");
}

TEST_CASE("a server can refuse a session by identity, even that of a peer who has none") {
  const std::string security = GENERATE("auto", "psk", "certificate");
  Testbed bed(both_with(security));
  std::vector<std::string> asked;
  bed.server->authorize_sessions([&](const PeerIdentity& peer) {
    asked.push_back(peer.name);
    return asked.size() > 1;
  });
  CHECK_THAT(refusal(bed, Cause::kPermissionDenied), has_text("does not allow"));
  CHECK(bed.echoes(bed.open()));
  REQUIRE(asked.size() == 2);
  CHECK(asked[0].empty() == (security == "auto"));
  CHECK(asked[1] == bed.server.events.front().session.peer_identity().name);

  bed.server->authorize_sessions([](const PeerIdentity&) -> bool { throw std::range_error(""); });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK_THROWS_AS(bed.network.run_for(1ms), std::range_error);
  CHECK(bed.finish(call) == not_run(Cause::kPermissionDenied));
}

TEST_CASE("a handshake survives the loss of any one of its packets") {
  Setup setup = both_with(GENERATE("psk", "certificate"));
  setup.network.mtu = 400;
  for (int lost = 0; lost < 20; ++lost) {
    Testbed bed(setup);
    bed.network.set_filter(
        [lost, seen = 0](const sim::Datagram&) mutable { return seen++ != lost; });
    const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
    CHECK(bed.finish(call) == kSuccess);
    CHECK(call.took < 5ms);
    CHECK(bed.server.events.size() == 1);
  }
}

TEST_CASE("handshakes finish under heavy loss, repeats and reordering") {
  Setup setup = both_with(GENERATE("psk", "certificate"));
  setup.network.mtu = 600;
  setup.network.faults = {.loss = 0.2, .duplication = 0.2, .reordering = 0.2, .max_delay = 2ms};
  Testbed bed(setup);
  for (int count = 0; count < 100; ++count) bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish_all() == 0);
  CHECK(bed.server.handled == 100);
}

TEST_CASE("a server that restarts in the middle of a handshake is dialed again") {
  Testbed bed(both_with("psk"));
  const int crypto_packets = GENERATE(1, 2, 3);
  int seen = 0;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    return !is_kind(datagram, wire::Kind::kCrypto) || ++seen != crypto_packets;
  });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  bed.run_until([&] { return seen == crypto_packets; });
  bed.server.host->crash();
  bed.server.start();
  CHECK(bed.finish(call) == kSuccess);
}

TEST_CASE("a handshake that never finishes times out, and says where") {
  Testbed bed(both_with("psk"));
  bed.network.set_filter(
      [](const sim::Datagram& datagram) { return !is_kind(datagram, wire::Kind::kCrypto); });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) == not_run(Cause::kPeerUnreachable));
  CHECK_THAT(message_of(call.status), has_text("TLS handshake did not finish within 5000 ms"));
}

TEST_CASE("a restarted server is noticed at once, though it has lost the session's keys") {
  Testbed bed(both_with(GENERATE("psk", "certificate")));
  const Session session = bed.open();
  bed.server.host->crash();
  bed.server.start();
  // The new endpoint may have given the old session's id to one that cannot connect.
  const Node& absent = bed.add_node();
  absent.host->crash();
  const Session dialing = GENERATE(false, true) ? bed.server.connect(absent) : Session();
  const Call& call = bed.start(session, kEcho);
  CHECK(bed.finish(call) == maybe_run(Cause::kPeerRestarted));
  CHECK(call.took < 1ms);
}

TEST_CASE("handshakes that are left unfinished are bounded, and keep nobody out for long") {
  constexpr std::size_t kMost = detail::KeyExchangeQueue::kMaxUnauthenticated;
  Testbed bed(both_with("psk"));
  sim::Host& stranger = bed.network.add_host();
  const std::unique_ptr<Transport> silent = must(stranger.open_transport());
  std::size_t accepted = 0;
  const auto send = [&](wire::Handshake message, wire::Kind kind) {
    message.kind = kind;
    message.security = wire::Security::kPsk;
    message.limits = {.window_bytes = 1000, .window_packets = 8, .max_datagram_bytes = 256};
    bed.network.inject(stranger, *bed.server.host, joined(encode(message), Buffer(192)));
  };
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (&datagram.to != &stranger) return true;
    if (is_kind(datagram, wire::Kind::kChallenge)) {
      send(decode<wire::Handshake>(datagram.data), wire::Kind::kOpen);
    }
    accepted += is_kind(datagram, wire::Kind::kAccept);
    return false;
  });
  for (std::uint64_t nonce = 0; nonce < 2 * kMost; ++nonce) {
    send({.nonce = nonce}, wire::Kind::kHello);
    bed.network.run_for(5us);
  }
  // One stranger gets four fifths of the places, so another is served at once.
  CHECK(accepted == kMost * 4 / 5 + 1);
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) == kSuccess);
  CHECK(call.took < 10ms);
}

TEST_CASE("handshakes that fail take nothing from max_sessions, which still holds") {
  const CredentialDirectory files;
  Setup setup = both_with("psk");
  setup.server["max_sessions"] = "3";
  Testbed bed(setup);
  const Node& misconfigured = bed.add_node(files.with_keys("other", key_text('b')));
  for (int count = 0; count < 10; ++count) {
    CHECK(bed.call(misconfigured.connect(bed.server), kEcho) == not_run(Cause::kUnauthenticated));
  }
  std::vector<const Call*> calls(5);
  for (const Call*& call : calls) call = &bed.start(bed.client.connect(bed.server), kEcho);
  bed.finish_all();
  CHECK(std::ranges::count(calls, kSuccess, &Call::ending) == 3);
  CHECK(std::ranges::count(calls, not_run(Cause::kOverloaded), &Call::ending) == 2);
}

TEST_CASE("the longest chain that loads gets through at the least MTU") {
  const CredentialDirectory files;
  const Certificate root = Certificate::authority("root");
  const Certificate own({.common_name = "host0"}, &root);
  std::string chain;
  const auto error_with_chain = [&](const std::string& text) {
    return Endpoint::create({.transport = "udp",
                             .settings = files.with_certificate("probe", own, root.pem(), text),
                             .read_environment = false})
        .status();
  };
  while (error_with_chain(chain + root.pem()).ok()) chain += root.pem();
  CHECK_THAT(message_of(error_with_chain(chain + root.pem())), has_text("a peer accepts 8192"));
  const SettingTexts settings = files.with_certificate("node", own, root.pem(), chain);
  Testbed bed({.server = settings, .client = settings, .network = {.mtu = 284}});
  for (int count = 0; count < 4; ++count) bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish_all() == 0);
}

TEST_CASE("steps of TLS that are slow take at most a third of the thread") {
  Testbed bed(both_with("psk"));
  bed.server->authorize_sessions([&](const PeerIdentity&) {
    bed.server.host->stall(5ms);
    return true;
  });
  const Time start = bed.network.now();
  for (int count = 0; count < 20; ++count) bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish_all() == 0);
  CHECK(bed.network.now() - start > 3 * 20 * 5ms);
}

TEST_CASE("a pass runs at most one step of TLS, and serves its sessions between them") {
  Testbed bed(both_with("psk"));
  const Session established = bed.open();
  std::vector<std::uint64_t> passes;
  std::size_t handled_meanwhile = 0;
  bed.server->authorize_sessions([&](const PeerIdentity&) {
    passes.push_back(bed.server.counters().polls);
    bed.server.host->stall(200us);
    handled_meanwhile = bed.server.handled;
    return true;
  });
  std::vector<Session> sessions(200);
  for (Session& session : sessions) session = bed.client.connect(bed.server);
  Duration slowest{};
  while (passes.size() < sessions.size()) {
    const Call& call = bed.start(established, kEcho);
    REQUIRE(bed.finish(call) == kSuccess);
    slowest = std::max(slowest, call.took);
  }
  CHECK(std::ranges::adjacent_find(passes) == passes.end());
  CHECK(handled_meanwhile > 50);
  CHECK(slowest < 500us);
}

}  // namespace
}  // namespace rpc::test::behaviour
