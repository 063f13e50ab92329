#include "tests/behaviour/testbed.h"

#include <algorithm>
#include <string>
#include <utility>

#include "librpc/log.h"

namespace rpc::test::behaviour {

Buffer download(std::size_t size) { return encode(size); }

std::ostream& operator<<(std::ostream& out, const Ending& ending) {
  return out << to_string(ending.cause) << '/' << to_string(ending.execution);
}

std::string message_of(const absl::Status& status) { return std::string(status.message()); }

void Node::start() {
  Endpoint& endpoint = *must(host->start(options));
  endpoint.on_session_event([this](const SessionEvent& event) { events.push_back(event); });
  endpoint.serve(kEcho, [this](Request request) {
    ++handled;
    request.respond(request.payload());
  });
  endpoint.serve(kSink, [this](Request request) {
    ++handled;
    request.respond();
  });
  endpoint.serve(kDownload, [this](Request request) {
    ++handled;
    request.respond(pattern(decode<std::size_t>(request.payload())));
  });
  endpoint.serve(kHold, [this](Request request) {
    ++handled;
    held.push_back(std::move(request));
  });
}

std::vector<SessionEvent::Kind> Node::event_kinds() const {
  std::vector<SessionEvent::Kind> kinds(events.size());
  std::ranges::transform(events, kinds.begin(), &SessionEvent::kind);
  return kinds;
}

Testbed::Testbed(const Setup& setup)
    : network(setup.network),
      server(add_node(setup.server, setup.hosts)),
      client(add_node(setup.client, setup.hosts)) {
  set_logger(nullptr);
}

Node& Testbed::add_node(SettingTexts settings, const sim::HostOptions& host) {
  settings.emplace("hugepages", "off");
  Node& node = nodes_.emplace_back();
  node.host = &network.add_host(host);
  node.options.settings = std::move(settings);
  node.options.read_environment = false;
  node.start();
  return node;
}

Session Testbed::open(const Node& from) {
  const std::uint64_t before = server.counters().sessions_connected;
  Session session = from.connect(server);
  run_until([&] {
    return session.state() != SessionState::kConnecting &&
           (!session.status().ok() || server.counters().sessions_connected > before);
  });
  REQUIRE_OK(session.status());
  network.run_for(50ms);
  return session;
}

Callback Testbed::record(Call& call) {
  return [this, &call, started_at = network.now()](const Response& response) {
    ++calls_ended_;
    ++call.completions;
    call.ending = {response.cause(), response.execution()};
    call.status = response.status();
    call.payload.assign(response.payload().begin(), response.payload().end());
    call.took = network.now() - started_at;
    call.metadata = response.metadata();
  };
}

Call& Testbed::start(const Session& session, MethodId method, Bytes payload,
                     const CallOptions& options) {
  Call& call = calls_.emplace_back();
  call.id = must(session.call(method, payload, options, record(call)));
  return call;
}

Call& Testbed::start(const Channel& channel, const MethodInfo& method, Bytes payload,
                     const CallOptions& options) {
  Call& call = calls_.emplace_back();
  call.id = must(channel.call(method, payload, options, record(call)));
  return call;
}

Ending Testbed::finish(const Call& call) {
  run_until([&] { return call.completions != 0; });
  return call.ending;
}

std::size_t Testbed::finish_all() {
  run_until([&] { return calls_ended_ >= calls_.size(); });
  return std::ranges::count_if(calls_, [](const Call& call) { return !call.status.ok(); });
}

bool Testbed::echoes(const Session& session, std::size_t size) {
  const std::uint64_t seed = calls_.size();
  Call& call = start(session, kEcho, pattern(size, seed));
  finish(call);
  CHECK(call.status == absl::OkStatus());
  const Buffer payload = std::exchange(call.payload, {});
  return call.status.ok() && payload.size() == size && is_pattern(payload, seed);
}

void Testbed::run_until(absl::FunctionRef<bool()> done) { REQUIRE(network.run_until(done, 10min)); }

const std::deque<Sent>& Testbed::capture() {
  captured_.clear();
  network.set_filter([this](const sim::Datagram& datagram) {
    captured_.push_back({&datagram.from, &datagram.to, joined({}, datagram.data)});
    return true;
  });
  return captured_;
}

void Testbed::lose_next(wire::FrameType type, int count) {
  network.set_filter([type, count](const sim::Datagram& datagram) mutable {
    return !has_frame(datagram.data, type) || count-- <= 0;
  });
}

void Testbed::check_nothing_left() {
  network.run_for(10s);
  CHECK(std::ranges::all_of(calls_, [](const Call& call) { return call.completions == 1; }));
  for (const Node& node : nodes_) {
    if (node.host->endpoint() == nullptr) continue;
    INFO(node.host->address());
    const Counters counters = node.counters();
    CHECK(counters.pending_calls == 0);
    CHECK(counters.pending_requests == 0);
    CHECK(counters.buffers_in_use == 0);
    CHECK(counters.receive_budget_used_bytes == 0);
  }
}

absl::Status refusal_of(const Session& session, Bytes payload) {
  return session.call(kEcho, payload, {}, [](const Response&) { FAIL_CHECK("not refused"); })
      .status();
}

}  // namespace rpc::test::behaviour
