// Who may talk to whom across two hosts, by default and with each kind of credentials.
#include "tests/process/two_hosts.h"

namespace rpc::test {
namespace {

void check_names_both_fixes(const std::string& text) {
  CHECK_THAT(text, has_text("key_file") && has_text("LIBRPC_SECURITY=none"));
}

const Options kPlaintext{.security = "none"};
const Options kOldKey{.key_file = "old.psk"};

TEST_CASE_METHOD(TwoHosts, "a default client calls its own host, and sends nothing to another") {
  Endpoint& client = start(kNear);
  const Endpoint& remote = start_server(kFar, kPlaintext);
  check_names_both_fixes(refusal(client.connect(remote.address()), Cause::kSecurityMismatch));
  CHECK(client.counters().packets_sent == 0);
  CHECK(remote.counters().packets_received == 0);

  REQUIRE_OK(echo(client.connect(start_server(kNear).address())));
}

TEST_CASE_METHOD(TwoHosts, "a default server refuses another host, and logs why") {
  const Endpoint& server = start_server(kFar);
  const Session session = start(kNear, kPlaintext).connect(server.address());
  check_names_both_fixes(refusal(session, Cause::kSecurityMismatch));
  check_names_both_fixes(log());
  CHECK_THAT(log(), has_text("refused a session from " + kNear.ip));
  CHECK(server.counters().open_sessions == 0);
  REQUIRE_OK(echo(start(kFar, kPlaintext).connect(server.address())));
}

TEST_CASE_METHOD(TwoHosts, "hosts talk if their security is the same, and never otherwise") {
  const auto options_for = [](const std::string& mode, const Host& host) {
    if (mode == "certificate") return certified("old-" + host.name, "old-ca");
    return mode == "psk" ? kOldKey : mode == "none" ? kPlaintext : Options();
  };
  const std::string client_mode = GENERATE("none", "psk", "certificate");
  const std::string server_mode = GENERATE("auto", "none", "psk", "certificate");
  CAPTURE(client_mode, server_mode);
  const Endpoint& server = start_server(kFar, options_for(server_mode, kFar));
  const Session session = start(kNear, options_for(client_mode, kNear)).connect(server.address());
  if (client_mode != server_mode) {
    CHECK_THAT(refusal(session, Cause::kSecurityMismatch), has_text("key_file"));
    CHECK_THAT(log(), has_text("refused a session from " + kNear.ip));
    return;
  }
  REQUIRE_OK(echo(session));
  REQUIRE_OK(echo(session, 300'000));
  CHECK(session.peer_identity().name.empty() == (client_mode == "none"));
  CHECK(log().empty());
}

TEST_CASE_METHOD(TwoHosts, "credentials rule out plaintext on an endpoint's own host too") {
  refusal(start(kFar).connect(start_server(kFar, kOldKey).address()), Cause::kSecurityMismatch);
  refusal(start(kFar, kOldKey).connect(start_server(kFar).address()), Cause::kSecurityMismatch);
}

TEST_CASE_METHOD(TwoHosts, "a server must have a certificate for the address that was called") {
  const Endpoint& server = start_server(kFar, certified("old-near", "old-ca"));
  Endpoint& client = start(kNear, certified("old-near", "old-ca"));
  refusal(client.connect(server.address()), Cause::kUnauthenticated);
  REQUIRE_OK(echo(client.connect(server.address(), {.server_name = kNear.ip})));
}

TEST_CASE_METHOD(TwoHosts, "a pure client can be called only over a session that it made") {
  const Options options = GENERATE(kPlaintext, kOldKey);
  Endpoint& server = start_server(kFar, options);
  Endpoint& client = start(kNear, options);
  const Session session = client.connect(server.address());
  REQUIRE_OK(echo(session));
  const Session way_back = last_caller;

  CHECK_THAT(refusal(server.connect(way_back.peer()), Cause::kPeerUnreachable),
             has_text("accepts no sessions"));
  REQUIRE_OK(echo(way_back));
  CHECK(last_caller == session);

  static_cast<void>(client.address());
  REQUIRE_OK(echo(server.connect(way_back.peer())));
}

}  // namespace
}  // namespace rpc::test
