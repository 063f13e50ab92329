// What an endpoint does with a transport's hints: the addresses of a name, and a peer's presence.
#include <memory>
#include <optional>

#include "librpc/transport.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {
namespace {

/// A simulated host's transport, whose hints the test sets. Every name has the same addresses.
class HintingTransport final : public Transport {
 public:
  explicit HintingTransport(sim::Host& host) : inner_(must(host.open_transport())) {}

  const TransportInfo& info() const override { return inner_->info(); }
  std::size_t send(std::span<const TxPacket> packets, Time now) override {
    return inner_->send(packets, now);
  }
  Burst receive(Time now) override { return inner_->receive(now); }
  Route route_of(const RxPacket& packet) override { return inner_->route_of(packet); }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    return inner_->resolve(address, now);
  }
  std::string describe(const Route& route) const override { return inner_->describe(route); }
  Duration prepare_to_wait(Time now) override { return inner_->prepare_to_wait(now); }
  VirtualClock* virtual_clock() override { return inner_->virtual_clock(); }

  absl::StatusOr<std::vector<std::string>> look_up(std::string_view, Time) override {
    return addresses;
  }
  bool is_on_this_host(const Route& route, Time) override { return describe(route) != far_address; }
  Presence presence_of(const Route&, Time) override { return presence; }
  using Transport::report_departure;

  std::vector<std::string> addresses;
  std::string far_address;
  Presence presence = Presence::kPresent;

 private:
  std::unique_ptr<Transport> inner_;
};

/// An endpoint on that transport, which runs only while the test waits on it.
struct Hinted {
  explicit Hinted(const Setup& setup = {}) : bed(setup) {
    auto owned = std::make_unique<HintingTransport>(bed.network.add_host());
    hints = owned.get();
    hints->addresses = {bed.server.host->address()};
    endpoint = must(Endpoint::create({.read_environment = false}, std::move(owned)));
  }

  const Call& finish(const Call& call) {
    REQUIRE(endpoint->run_until([&] { return call.completions != 0; }, 1min));
    return call;  // NOLINT(bugprone-return-const-ref-from-parameter): the testbed owns calls.
  }
  const Call& echo() { return finish(bed.start(endpoint->connect("name:1"), kEcho)); }

  Session open() {
    Session session = endpoint->connect("name:1");
    REQUIRE(finish(bed.start(session, kEcho)).ending == kSuccess);
    endpoint->run_for(1s);
    return session;
  }

  std::string silent_address() { return bed.network.add_host().address(); }

  Testbed bed;
  HintingTransport* hints = nullptr;
  std::optional<Endpoint> endpoint;
};

TEST_CASE("a name leads to whichever of its addresses answers") {
  // On the long path, an answer comes after Hellos have gone to the other addresses.
  const Duration delay = GENERATE(Duration(1us), Duration(20ms));
  Hinted rig({.network = {.base_rtt = 2 * delay}});
  std::vector<std::string>& addresses = rig.hints->addresses;
  addresses = {"nowhere:1", rig.hints->far_address = rig.silent_address()};
  while (addresses.size() < 40) addresses.push_back(rig.silent_address());
  addresses.insert(addresses.begin() + GENERATE(0, 2, 3, 40), rig.bed.server.host->address());
  const Call& call = rig.echo();
  CHECK(call.ending == kSuccess);
  CHECK(call.took < 70ms + 13 * delay);
}

TEST_CASE("of two servers with one name, only one gets a session") {
  const bool is_near = GENERATE(true, false);
  Hinted rig({.network = {.base_rtt = is_near ? Duration(2us) : Duration(40ms)}});
  const Node& second = rig.bed.add_node();
  rig.hints->addresses.push_back(second.host->address());
  rig.open();
  CHECK(rig.bed.server.handled == 1);
  CHECK(second.counters().open_sessions == 0);
  CHECK((second.counters().packets_received == 0) == is_near);
}

TEST_CASE("a handshake follows a name that moves") {
  Hinted rig;
  rig.hints->addresses = {rig.silent_address()};
  rig.bed.network.schedule(2s, [&] { rig.hints->addresses = {rig.bed.server.host->address()}; });
  CHECK(rig.echo().ending == kSuccess);
}

TEST_CASE("a handshake that fails says how far it got") {
  Hinted rig;
  const auto failure = [&](std::vector<std::string> addresses, Cause cause) {
    rig.hints->addresses = std::move(addresses);
    const Call& call = rig.echo();
    CHECK(call.ending == not_run(cause));
    return message_of(call.status);
  };
  const std::string first = rig.silent_address();
  const std::string second = rig.silent_address();
  CHECK_THAT(failure({}, Cause::kPeerUnreachable), has_text("DNS did not resolve the name"));
  CHECK_THAT(failure({first, second}, Cause::kPeerUnreachable),
             has_text("no answer") && has_text(first + ", " + second) && !has_text("listens"));
  rig.hints->presence = Presence::kAbsent;
  CHECK_THAT(failure({first}, Cause::kPeerUnreachable), has_text("nothing on this host listens"));
  rig.hints->far_address = first;
  CHECK_THAT(failure({first, "nowhere:1"}, Cause::kSecurityMismatch), has_text("its own host"));
}

TEST_CASE("calls to a peer that has gone fail at once, and may have run if they were sent") {
  Hinted rig({.server = {{"slots", "2"}}});
  const Session session = rig.open();
  const Call& held = rig.bed.start(session, kHold);
  rig.endpoint->run_for(1s);
  rig.bed.server.host->crash();
  rig.hints->presence = GENERATE(Presence::kAbsent, Presence::kGone);
  const Call& sent = rig.bed.start(session, kEcho);
  const Call& queued = rig.bed.start(session, kEcho);
  CHECK(rig.finish(held).ending == maybe_run(Cause::kPeerSilent));
  CHECK(rig.finish(sent).ending == maybe_run(Cause::kPeerSilent));
  CHECK(rig.finish(queued).ending == not_run(Cause::kPeerSilent));
  CHECK(sent.took < 10ms);
  CHECK_THAT(message_of(sent.status), has_text("name:1 has gone"));
}

TEST_CASE("a departure ends idle sessions too, but only with a peer that has gone") {
  Hinted rig;
  std::vector<Session> sessions(200);
  for (Session& session : sessions) session = rig.endpoint->connect("name:1");
  rig.endpoint->run_for(1s);
  const bool is_gone = GENERATE(true, false);
  if (is_gone) rig.hints->presence = Presence::kGone;
  rig.hints->report_departure();
  rig.endpoint->run_for(2ms);
  CHECK(rig.endpoint->counters().open_sessions == (is_gone ? 0 : sessions.size()));
}

TEST_CASE("what a peer sent before it went is still received") {
  Hinted rig;
  const Call& call = rig.bed.start(rig.open(), kHold);
  rig.endpoint->run_for(10ms);
  rig.hints->presence = Presence::kGone;
  rig.hints->report_departure();
  rig.endpoint->poll();
  rig.bed.server.held.front().respond(as_bytes("last"));
  rig.bed.network.run_for(1s);
  CHECK(rig.finish(call).ending == kSuccess);
}

TEST_CASE("a peer that was never seen at its port, as behind a NAT, is not missed") {
  Hinted rig;
  rig.hints->presence = Presence::kAbsent;
  const Session session = rig.open();
  rig.bed.server.host->stall(2s);
  CHECK(rig.finish(rig.bed.start(session, kEcho)).ending == kSuccess);
}

TEST_CASE("a client whose port has closed has time to turn up at another") {
  Hinted rig;
  std::vector<Request> held;
  rig.endpoint->serve(kHold, [&](Request request) { held.push_back(std::move(request)); });
  const Session session = rig.bed.client->connect(rig.endpoint->address());
  rig.bed.start(session, kHold);
  REQUIRE(rig.endpoint->run_until([&] { return !held.empty(); }, 1s));
  rig.hints->presence = Presence::kAbsent;
  const bool turns_up = GENERATE(true, false);
  rig.bed.client.host->stall(turns_up ? 900ms : 1min);
  rig.endpoint->run_for(2s);
  CHECK(held.front().abandoned() == !turns_up);
}

}  // namespace
}  // namespace rpc::test::behaviour
