// How sessions find the threads behind one address.
#include <algorithm>
#include <set>

#include "tests/service/server_bed.h"
#include "tests/support/captured_log.h"
#include "tests/support/credentials.h"
#include "tests/support/datagrams.h"

namespace rpc::test::server {
namespace {

constexpr std::uint16_t kFirstPort = 31850;

/// The thread of each session.
std::vector<int> threads_of(Bed& bed, const std::vector<Session>& sessions) {
  std::vector<std::string> answers(sessions.size());
  std::size_t answered = 0;
  for (std::size_t index = 0; index < sessions.size(); ++index) {
    REQUIRE_OK(sessions[index].call(kWhich, Bytes(), {}, [&, index](const Response& response) {
      answers[index] = outcome_of(response);
      ++answered;
    }));
  }
  REQUIRE(bed.network.run_until([&] { return answered == sessions.size(); }, 1min));
  std::vector<int> threads;
  threads.reserve(answers.size());
  for (const std::string& answer : answers) threads.push_back(std::stoi(answer));
  return threads;
}

void check_even(const std::vector<int>& threads, int thread_count) {
  const double even = static_cast<double>(threads.size()) / thread_count;
  for (int thread = 0; thread < thread_count; ++thread) {
    const auto count = static_cast<double>(std::ranges::count(threads, thread));
    INFO("thread " << thread << " has " << count << " sessions, where " << even << " is even");
    CHECK(std::abs(count - even) <= 0.2 * even);
  }
}

bool is_kind(const sim::Datagram& datagram, wire::Kind kind) {
  return decode<wire::Kind>(datagram.data) == kind;
}

/// Has `change` rewrite each Redirect on its way to the latest client.
template <typename Change>
void rewrite_redirects(Bed& bed, Change change) {
  bed.network.set_filter([&bed, change](const sim::Datagram& datagram) {
    if (!is_kind(datagram, wire::Kind::kRedirect)) return true;
    auto redirect = decode<wire::Handshake>(datagram.data);
    change(redirect);
    bed.network.inject(bed.host, *bed.last_client, encode(redirect));
    return false;
  });
}

TEST_CASE("16 threads get even shares of the sessions") {
  const auto [clients, each] = GENERATE(std::pair(1, 16), std::pair(1, 64), std::pair(1, 320),
                                        std::pair(80, 1), std::pair(20, 16));
  const bool has_faults = GENERATE(false, true);
  CAPTURE(clients, each, has_faults);
  Bed bed({.faults = has_faults ? sim::Faults{.loss = 0.1, .duplication = 0.1, .reordering = 0.1}
                                : sim::Faults()});
  bed.start_server({.threads = 16});
  std::vector<Session> sessions;
  for (int count = 0; count < clients; ++count) {
    Endpoint& client = bed.add_client();
    for (int index = 0; index < each; ++index)
      sessions.push_back(client.connect(bed.host.address()));
  }
  check_even(threads_of(bed, sessions), 16);
  CHECK(sessions.back().peer() == bed.host.address());
}

TEST_CASE("new sessions fill the threads that departures have emptied") {
  Bed bed;
  bed.start_server({.threads = 16});
  Endpoint& client = bed.add_client();
  std::vector<Session> sessions(160);
  for (const int stride : {2, 3, 16}) {
    for (Session& session : sessions) {
      if (session == Session()) session = client.connect(bed.host.address());
    }
    const std::vector<int> threads = threads_of(bed, sessions);
    check_even(threads, 16);
    for (std::size_t index = 0; index < sessions.size(); ++index) {
      if (threads[index] % stride == 0) sessions[index] = {};
    }
    bed.network.run_for(10ms);
  }
}

TEST_CASE("a Hello that is repeated is sent to the same thread, and takes no further turn") {
  int lost = 0;
  std::set<std::uint32_t> ports;
  Bed bed;
  bed.start_server({.threads = 4});
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (!is_kind(datagram, wire::Kind::kRedirect) || lost == 5) return true;
    ports.insert(decode<wire::Handshake>(datagram.data).acceptor_link);
    ++lost;
    return false;
  });
  bed.connect_in_turn(bed.add_client(), 4);
  CHECK(lost == 5);
  CHECK(ports == std::set<std::uint32_t>{61000});
}

TEST_CASE("behind a firewall that opens one port, the first thread takes every session") {
  const CapturedLog log;
  Bed bed({}, {{"peer_timeout_ms", GENERATE("5000", "20")}});
  bed.start_server({.threads = 3, .first_thread_port = 4000});
  bed.network.set_filter([](const sim::Datagram& sent) { return sent.to_port == kFirstPort; });
  Endpoint& client = bed.add_client();
  std::vector<Session> sessions(6);
  for (Session& session : sessions) session = client.connect(bed.host.address());
  const Time started_at = bed.network.now();
  CHECK(threads_of(bed, sessions) == std::vector(6, 0));
  CHECK(bed.network.now() - started_at < 200ms);
  CHECK_THAT(log.text(), has_text("open these ports too: 4000, 4001"));
  CHECK(std::ranges::count(log.text(), '\n') == 1);
}

TEST_CASE("a port that does not belong to the server takes no session") {
  const CapturedLog log;
  Bed bed;
  Server& server = bed.start_server({.threads = 2});
  Endpoint& client = bed.add_client();
  const std::vector<Session> first = bed.connect_in_turn(client, 1);
  SECTION("another group listens there") {
    rewrite_redirects(bed, [](wire::Handshake& redirect) { ++redirect.token; });
  }
  SECTION("it cannot be resolved") {
    rewrite_redirects(bed, [](wire::Handshake& redirect) { redirect.acceptor_link = 9; });
  }
  const Time started_at = bed.network.now();
  const Session second = client.connect(bed.host.address());
  CHECK(ask(second, kWhich) == "0");
  CHECK(bed.network.now() - started_at < 1ms);
  CHECK(server.stats().counters.sessions_connected == 2);
}

TEST_CASE("an endpoint of no group refuses a Hello that was redirected to it") {
  std::vector<wire::Kind> answers;
  Bed bed;
  bed.add_client();
  sim::Host& stranger = *bed.last_client;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    answers.push_back(decode<wire::Kind>(datagram.data));
    return true;
  });
  for (const wire::Routing routing : {wire::Routing::kAnywhere, wire::Routing::kRedirected}) {
    const wire::Handshake hello{.cause = static_cast<std::uint8_t>(routing),
                                .limits = {9999, 9, 999}};
    bed.network.inject(bed.host, stranger, encode(hello));
  }
  bed.network.run_for(1ms);
  CHECK(answers == std::vector{wire::Kind::kChallenge, wire::Kind::kRefuse});
}

TEST_CASE("a handshake that has been challenged or redirected follows no Redirect") {
  int forged = 0;
  Bed bed;
  bed.start_server({.threads = 3});
  // Just before each Accept, so with the nonce that the client expects.
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (!is_kind(datagram, wire::Kind::kAccept)) return true;
    auto redirect = decode<wire::Handshake>(datagram.data);
    redirect.kind = wire::Kind::kRedirect;
    redirect.acceptor_link = 61001;
    bed.network.inject(bed.host, datagram.to, encode(redirect));
    ++forged;
    return true;
  });
  bed.connect_in_turn(bed.add_client(), 2);
  CHECK(forged == 2);
}

TEST_CASE("a full thread refuses no session while another has room") {
  const CapturedLog log;
  Bed bed;
  bed.start_server({.threads = 4, .endpoint = {.settings = {{"max_sessions", "2"}}}});
  std::vector<Session> sessions(8);
  for (Session& session : sessions) session = bed.add_client().connect(bed.host.address());
  check_even(threads_of(bed, sessions), 4);
  CHECK(ask(bed.add_client().connect(bed.host.address()), kWhich) == "overloaded");
  CHECK(log.text().empty());
}

TEST_CASE("after a restart, the sessions of every thread fail at once and can be made again") {
  const std::string security = GENERATE("auto", "psk", "certificate");
  Bed bed({}, shared_credentials(security));
  bed.start_server({.threads = 3});
  Endpoint& client = bed.add_client();
  const std::vector<Session> sessions = bed.connect_in_turn(client, 3);
  CHECK(sessions.back().peer_identity().name.empty() == (security == "auto"));
  bed.host.crash();
  bed.start_server({.threads = 3});
  for (const Session& session : sessions) {
    CHECK(ask(session, kWhich, {.timeout = 1ms}) == "peer_restarted");
  }
  bed.connect_in_turn(client, 3);
}

TEST_CASE("a handshake that a restart overtakes goes back to the first address") {
  bool has_opened = false;
  const CapturedLog log;
  Bed bed;
  bed.start_server({.threads = 2});
  Endpoint& client = bed.add_client();
  const std::vector<Session> first = bed.connect_in_turn(client, 1);
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    has_opened |= is_kind(datagram, wire::Kind::kOpen);
    return true;
  });
  const Session second = client.connect(bed.host.address());
  REQUIRE(bed.network.run_until([&] { return has_opened; }));
  bed.host.crash();
  bed.start_server({.threads = 2});
  CHECK(ask(second, kWhich) == "0");
  CHECK_THAT(log.text(), !has_text("could not reach"));
}

}  // namespace
}  // namespace rpc::test::server
