// A simulated network with a server and a client on it, and a record of what they see.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <ostream>
#include <vector>

#include "librpc/rpc.h"
#include "librpc/sim.h"
#include "tests/support/catch.h"
#include "tests/support/datagrams.h"
#include "tests/support/pattern.h"

namespace rpc::test::behaviour {

using namespace std::chrono_literals;

/// The methods that every node serves.
enum Method : MethodId {
  kEcho = 1,
  kSink,      ///< Answers with nothing.
  kDownload,  ///< Answers with `pattern(n)`, for a request made by `download(n)`.
  kHold,      ///< Puts the request in `Node::held`.
  kSpare,     ///< Not served.
};

Buffer download(std::size_t size);

/// How a call ended, or is expected to.
struct Ending {
  Cause cause = Cause::kNone;
  Execution execution = Execution::kExecuted;

  bool operator==(const Ending&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Ending& ending);

inline constexpr Ending kSuccess;
constexpr Ending not_run(Cause cause) { return {cause, Execution::kNotExecuted}; }
constexpr Ending maybe_run(Cause cause) { return {cause, Execution::kUnknown}; }
constexpr Ending ran(Cause cause) { return {cause, Execution::kExecuted}; }

struct Call {
  CallId id;
  int completions = 0;
  Ending ending;
  absl::Status status;
  Buffer payload;
  Metadata metadata;
  /// From its start to its callback.
  Duration took{};
};

std::string message_of(const absl::Status& status);

/// A host and its endpoint.
struct Node {
  /// Also restarts it.
  void start();

  Endpoint* operator->() const { return host->endpoint(); }
  Session connect(const Node& to) const { return host->endpoint()->connect(to.host->address()); }
  Counters counters() const { return host->endpoint()->counters(); }
  std::vector<SessionEvent::Kind> event_kinds() const;

  sim::Host* host = nullptr;
  Options options;
  std::size_t handled = 0;
  std::deque<Request> held = {};
  std::vector<SessionEvent> events = {};
};

struct Setup {
  SettingTexts server = {};
  SettingTexts client = {};
  sim::NetworkOptions network = {};
  sim::HostOptions hosts = {};
};

struct Sent {
  sim::Host* from;
  sim::Host* to;
  Buffer data;
};

class Testbed {
 private:
  // Callbacks use these while the network is destroyed.
  std::deque<Call> calls_;
  std::deque<Node> nodes_;
  std::size_t calls_ended_ = 0;
  std::deque<Sent> captured_;

  /// The callback that fills in `call`.
  Callback record(Call& call);

 public:
  explicit Testbed(const Setup& setup = {});

  Node& add_node(SettingTexts settings = {}, const sim::HostOptions& host = {});

  /// A session from `from` to the server, which both sides have seen connect.
  Session open(const Node& from);
  Session open() { return open(client); }

  /// Starts a call, which must be accepted.
  Call& start(const Session& session, MethodId method, Bytes payload = {},
              const CallOptions& options = {});

  Call& start(const Channel& channel, const MethodInfo& method, Bytes payload = {},
              const CallOptions& options = {});

  /// Runs until the call has ended, and says how.
  Ending finish(const Call& call);
  Ending call(const Session& session, MethodId method, Bytes payload = {},
              const CallOptions& options = {}) {
    return finish(start(session, method, payload, options));
  }

  Ending call(const Channel& channel, const MethodInfo& method, Bytes payload = {},
              const CallOptions& options = {}) {
    return finish(start(channel, method, payload, options));
  }

  /// Runs until every call has ended, and counts those that did not succeed.
  std::size_t finish_all();

  /// Whether a pattern of this size comes back whole.
  bool echoes(const Session& session, std::size_t size = 32);

  /// Fails the test if it takes more than ten simulated minutes.
  void run_until(absl::FunctionRef<bool()> done);
  void run_until_held(std::size_t count) {
    run_until([&] { return server.held.size() >= count; });
  }

  /// Records every datagram from now on. It replaces the network's filter.
  const std::deque<Sent>& capture();

  /// Loses the next `count` datagrams that hold such a frame. It replaces the network's filter.
  void lose_next(wire::FrameType type, int count = 1);

  /// Lets things settle, then checks that each call ended once and that nothing is still held.
  void check_nothing_left();

  sim::Network network;
  Node& server;
  Node& client;
};

/// The status of a call that is expected to be refused.
absl::Status refusal_of(const Session& session, Bytes payload = {});

}  // namespace rpc::test::behaviour
