// Bare transports on the double, with a clock that the test moves.
#pragma once

#include <deque>

#include "tests/support/bare_transport.h"
#include "tests/transports/verbs/fake/fake_verbs.h"

namespace rpc::verbs_test {

using namespace std::chrono_literals;
using test::Buffer;
using test::has_text;
using test::must;
using test::pattern;
namespace fake = fake_verbs;

struct Node {
  Transport* operator->() const { return transport.get(); }
  std::string fact(std::string_view name) const;

  std::unique_ptr<Transport> transport;
  std::vector<test::Arrival> arrivals;
};

/// Starts with the RoCE devices a, b and c of one provider, at 10.1.0.1 to 10.1.0.3. A test that
/// ends with an object open or a rule broken fails.
class Rig {
 public:
  explicit Rig(fake::Provider provider = fake::Provider::kMlx5);
  ~Rig();

 protected:
  /// Closes all nodes first.
  void install(std::vector<fake::Device> devices);
  void close_all();

  absl::StatusOr<Node*> try_open(const SettingTexts& settings,
                                 std::string_view address = "127.0.0.1:0");
  Node& open(const SettingTexts& settings = {}) { return *must(try_open(settings)); }
  std::string open_error(const SettingTexts& settings);

  /// Moves the clock a millisecond, and lets every node receive.
  void step();
  void step_until(const std::function<bool()>& done);

  absl::StatusOr<Route> resolve(Node& from, const Node& to);
  std::size_t send(Node& from, const Route& route, Bytes datagram, std::size_t copies = 1);
  /// Sends one datagram, and requires it to be the only arrival.
  test::Arrival deliver(Node& from, const Route& route, Node& to, std::size_t size = 100);
  /// Requires a datagram to get from `client` to `server`, and an answer to get back.
  void require_round_trip(Node& client, Node& server);
  std::string wait_for_fault(Node& node);

  std::string transport_name = "roce";
  Time now = Time(1s);
  std::deque<Node> nodes;
};

}  // namespace rpc::verbs_test
