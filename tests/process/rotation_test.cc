// Credentials that are replaced, one host and one step at a time, while both hosts call each other.
#include <algorithm>
#include <array>
#include <optional>

#include "lib/base/text.h"
#include "tests/process/two_hosts.h"
#include "tests/support/pattern.h"

namespace rpc::test {
namespace {

/// Keeps calls under way from one endpoint to another: on a session that lasts, and on several
/// that are each replaced by a new one after a call.
class Load {
 public:
  Load(Endpoint& client, Endpoint& server) : client_(client), server_address_(server.address()) {
    server.serve(kMethod, [](Request request) { request.respond(request.payload()); });
  }

  /// Requires that every call which has ended came back intact, and starts another in its place.
  void advance() {
    for (Lane& lane : lanes_) {
      const bool lasts = &lane == &lanes_.front();
      if (lane.response != nullptr) {
        if (!lane.response->has_value()) continue;
        REQUIRE_OK((*lane.response)->status());
        REQUIRE(same_bytes((*lane.response)->payload(), lane.request));
        if (!lasts) newest_server_name_ = lane.session.peer_identity().name;
        ++lane.calls;
      }
      if (!lasts || lane.response == nullptr) lane.session = client_.connect(server_address_);
      lane.request = pattern(lane.calls % 4 == 1 ? 50'000 : 32, lane.calls);
      lane.response = std::make_shared<std::optional<Response>>();
      REQUIRE_OK(lane.session.call(kMethod, lane.request, {}, [kept = lane.response](Response got) {
        *kept = std::move(got);
      }));
    }
  }

  void start_round() {
    for (Lane& lane : lanes_) lane.calls = 0;
  }

  /// Whether every lane has ended the call that it had at the start of the round, and one more.
  bool is_round_over() const {
    return std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.calls >= 2; });
  }

  /// Who the server was on the newest session.
  const std::string& newest_server_name() const { return newest_server_name_; }

 private:
  static constexpr MethodId kMethod = 2;

  struct Lane {
    Session session;
    Buffer request;
    std::shared_ptr<std::optional<Response>> response;
    std::uint64_t calls = 0;
  };

  Endpoint& client_;
  const std::string server_address_;
  std::array<Lane, 3> lanes_;
  std::string newest_server_name_;
};

class Rotation : public TwoHosts {
 protected:
  void start_load(const Options& near_options, const Options& far_options) {
    near = &start_server(kNear, near_options);
    far = &start_server(kFar, far_options);
    loads.emplace_back(*near, *far);
    loads.emplace_back(*far, *near);
    run_round();
  }

  /// Makes a change on one host and then on the other, each with calls and handshakes under way.
  void roll_out(absl::FunctionRef<void(const std::string& host)> change) {
    for (const Host& host : {kNear, kFar}) {
      CAPTURE(host.name);
      change(host.name);
      run_round();
    }
  }

  void run_round() {
    for (Load& load : loads) load.start_round();
    run_until([&] {
      for (Load& load : loads) load.advance();
      return std::ranges::all_of(loads, &Load::is_round_over);
    });
  }

  /// Requires that neither side of a session takes `outdated`, which is for the host `near`.
  void require_refusal(const Options& outdated) {
    Endpoint& laggard = start_server(kNear, outdated);
    refusal(laggard.connect(far->address()), Cause::kUnauthenticated);
    refusal(far->connect(laggard.address()), Cause::kUnauthenticated);
  }

  Endpoint* near = nullptr;
  Endpoint* far = nullptr;
  std::deque<Load> loads;
};

TEST_CASE_METHOD(Rotation, "a key is rotated under load, and no call fails") {
  for (const char* file : {"near.psk", "far.psk"}) install(file, {"old.psk"});
  start_load({.key_file = "near.psk"}, {.key_file = "far.psk"});
  const std::string old_id = loads[0].newest_server_name();

  roll_out([](const std::string& host) { install(host + ".psk", {"old.psk", "new.psk"}); });
  CHECK(loads[0].newest_server_name() == old_id);
  roll_out([](const std::string& host) { install(host + ".psk", {"new.psk", "old.psk"}); });
  CHECK(loads[0].newest_server_name() != old_id);
  REQUIRE_OK(echo(start(kNear, {.key_file = "old.psk"}).connect(far->address())));
  roll_out([](const std::string& host) { install(host + ".psk", {"new.psk"}); });
  CHECK(log().empty());

  require_refusal({.key_file = "old.psk"});
  run_round();
}

TEST_CASE_METHOD(Rotation, "certificates and their authority are rotated, and no call fails") {
  for (const std::string host : {"near", "far"}) {
    for (const char* part : {".pem", ".key"})
      install(host + part, {detail::concat("old-", host, part)});
    install(host + "-ca.pem", {"old-ca.pem"});
  }
  start_load(certified("near", "near-ca"), certified("far", "far-ca"));
  // The two files cannot change at once, so for a round the key does not match the certificate.
  const auto roll_out_certificates = [&](const std::string& age) {
    for (const char* part : {".pem", ".key"}) {
      roll_out([&](const std::string& host) {
        install(host + part, {detail::concat(age, "-", host, part)});
      });
    }
    CHECK(loads[0].newest_server_name() == age + "-far");
    CHECK(loads[1].newest_server_name() == age + "-near");
  };

  roll_out_certificates("renewed");
  install("both-ca.pem", {"old-ca.pem", "new-ca.pem"});
  roll_out([](const std::string& host) { install(host + "-ca.pem", {"both-ca.pem"}); });
  roll_out_certificates("new");
  const Options outdated = certified("renewed-near", "both-ca");
  REQUIRE_OK(echo(start(kNear, outdated).connect(far->address())));
  roll_out([](const std::string& host) { install(host + "-ca.pem", {"new-ca.pem"}); });

  require_refusal(outdated);
  run_round();
}

}  // namespace
}  // namespace rpc::test
