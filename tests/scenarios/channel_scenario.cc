#include "tests/scenarios/channel_scenario.h"

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/scenarios/channel_ledger.h"

namespace rpc::test::scenarios {
namespace {

/// Clients call the servers, whose handlers call them again through channels of their own.
class ChannelScenario {
 public:
  ChannelScenario(std::uint64_t seed, std::ostream* trace) : stage_(seed, trace) {
    network().set_filter([this](const sim::Datagram& datagram) {
      stage_.record(datagram);
      return true;
    });
  }

  Verdict run() {
    for (std::uint64_t count = 1 + dice_.below(3); count != 0; --count) {
      servers_.push_back(hosts_.emplace_back(&network().add_host()));
      stage_.maybe_add_direct_transfers(*servers_.back());
      addresses_.push_back(servers_.back()->address());
    }
    for (sim::Host* const server : servers_) start(*server);
    for (std::uint64_t count = 1 + dice_.below(2); count != 0; --count) {
      sim::Host& host = *hosts_.emplace_back(&network().add_host());
      stage_.maybe_add_direct_transfers(host);
      clients_.push_back(any_client(*host.start(any_options()).value()));
    }
    storm();
    calm();
    stage_.strike();
    stage_.require(ledger_.pending() == 0, "a call outlived its endpoint");
    stage_.audit_memory();
    return std::move(stage_.verdict);
  }

 private:
  struct Client {
    Endpoint* endpoint;
    Channel channel;
    std::uint32_t max_attempts;
    std::vector<ChannelCallEntry*> calls = {};
  };

  enum : MethodId { kOnce = 1, kRepeatable };

  sim::Network& network() { return stage_.network(); }
  Duration round_trip() const { return stage_.network_options.base_rtt + 20us; }

  Options any_options() {
    Options options{.peer_timeout_ms = stage_.peer_timeout / 1ms,
                    .settings = {{"hugepages", "off"}},
                    .read_environment = false};
    // Otherwise an idle session would take a minute to find that its server has crashed.
    options.settings["idle_timeout_ms"] = std::to_string(2 * stage_.peer_timeout / 1ms);
    for (const char* bound : {"slots", "max_pending_requests", "max_inbound_slots"}) {
      if (dice_.chance(0.15)) options.settings[bound] = dice_.one_of({"2", "8"});
    }
    return options;
  }

  Client any_client(Endpoint& endpoint) {
    ChannelOptions options{.balancing = static_cast<Balancing>(dice_.below(4)),
                           .sessions_per_server = 1 + dice_.below(2),
                           .max_attempts = dice_.one_of({1U, 2U, 3U, 3U}),
                           .retry_budget = {.max_tokens = dice_.one_of({2.0, 100.0})}};
    if (dice_.chance(0.5)) options.hedge_after = round_trip() * dice_.one_of({1, 4, 100});
    return {&endpoint, Channel::create(endpoint, addresses_, options).value(),
            options.max_attempts};
  }

  void start(sim::Host& host) {
    Server& server =
        *host.start_server({.threads = 1 + dice_.below(3), .endpoint = any_options()}).value();
    server.on_each_thread([this](ServerThread& thread) {
      const auto own = std::make_shared<Client>(any_client(thread.endpoint()));
      const auto place = [this](const IncomingBody& body) {
        return ledger_.identify(body.header, body.metadata).cargo.place(body);
      };
      for (const MethodId method : {kOnce, kRepeatable})
        thread.serve(method, [this, own](Request request) { handle(*own, request); },
                     {.place_body = place});
    });
    stage_.require(server.start().ok(), "a server did not start");
  }

  void handle(Client& own, Request& request) {
    ChannelCallEntry& call = ledger_.identify(request.payload(), request.metadata());
    if (!is_calm_ && dice_.chance(reject_chance_)) {
      return request.reject(dice_.chance(0.7) ? absl::UnavailableError("")
                                              : absl::NotFoundError(""));
    }
    ledger_.on_run(call);
    if (!call.metadata.empty()) request.response_metadata() = call.metadata;
    call.cargo.take_request(request);
    if (const std::optional<Stream> stream = request.stream()) {
      return call.cargo.run_callee(
          *stream, [kept = std::move(request), &call]() mutable { kept.respond(call.response()); });
    }
    const std::uint64_t roll = is_calm_ ? 0 : dice_.below(100);
    if (roll < 60) return request.respond(call.response());
    if (roll < 65) return request.fail(absl::UnavailableError(""));
    const auto kept = std::make_shared<Request>(std::move(request));
    const auto answer = [kept, &call] { kept->respond(call.response()); };
    if (roll < 75) return make_call(own, kept.get(), answer);
    TimerId timer;
    own.endpoint->run_after(dice_.any_scale(200 * round_trip()), answer, &timer);
    kept->on_abandoned([this, endpoint = own.endpoint, timer] {
      if (endpoint->cancel_timer(timer)) stage_.count("abandoned");
    });
  }

  /// Half of the calls have nothing that keeps them off a channel's quick path.
  ChannelCallEntry& any_call(const Client& client) {
    ChannelCallEntry call{.is_idempotent = dice_.chance(0.5), .must_succeed = is_calm_};
    call.most_runs = call.is_idempotent ? client.max_attempts : 1;
    const bool is_plain = dice_.chance(0.5);
    call.request_bytes = dice_.any_scale(is_plain ? 100 : 10'000);
    call.response_bytes = dice_.any_scale(10'000);
    if (!is_plain && dice_.chance(0.5))
      call.metadata.set("k", as_text(pattern(dice_.any_scale(3000), call.request_bytes)));
    if (!is_plain && !is_calm_ && dice_.chance(0.3))
      call.cargo = Cargo(stage_, [this] { return dice_.any_scale(20'000); });
    if (!is_plain && !call.cargo.has_stream() && dice_.chance(0.5)) {
      const bool is_too_small = !is_calm_ && call.response_bytes != 0 && dice_.chance(0.2);
      call.response_buffer = stage_.memory.destination(is_too_small ? call.response_bytes - 1
                                                                    : call.response_bytes + 100);
    }
    return ledger_.add(std::move(call));
  }

  void make_call(
      Client& client, const Request* parent = nullptr, const std::function<void()>& then = [] {}) {
    ChannelCallEntry& call = any_call(client);
    const std::string key = std::to_string(dice_.below(4));
    CallOptions options{
        .metadata = call.metadata.empty() ? nullptr : &call.metadata, .parent = parent, .key = key};
    if (!call.response_buffer.empty()) options.response_buffer = call.response_buffer.pieces()[0];
    // Without a timeout, a child could wait for ever for the room that its parent holds.
    if (parent != nullptr || (!is_calm_ && dice_.chance(0.5))) {
      const Duration most = dice_.one_of({20 * round_trip(), 2 * stage_.peer_timeout});
      options.timeout = dice_.up_to(most);
      call.deadline = client.endpoint->now() + *options.timeout;
    }
    if (parent != nullptr) {
      stage_.count("children");
      call.may_be_cancelled = true;
      if (const auto left = parent->time_left())
        call.deadline =
            std::min(call.deadline.value_or(Time::max()), client.endpoint->now() + *left);
    }
    stage_.note("call ", call.number, " starts", call.is_idempotent ? ", idempotent" : "");
    const MethodInfo method(call.is_idempotent ? kRepeatable : kOnce, {}, call.is_idempotent);
    const auto on_done = [this, &call, then](const Response& response) {
      ledger_.on_end(call, response, now());
      then();
    };
    const absl::StatusOr<CallId> id =
        call.cargo.empty() ? client.channel.call(method, call.request(), options, on_done)
                           : call.cargo.start(client.channel, method, call.request(), options,
                                              call.deadline.value_or(kNever), on_done);
    if (!id.ok()) return ledger_.on_refusal(call);
    call.id = *id;
    client.calls.push_back(&call);
  }

  Time now() { return is_over_ ? Time() : network().now(); }

  void act(Client& client) {
    const std::uint64_t roll = dice_.below(100);
    if (roll < 80 || client.calls.empty()) {
      for (std::uint64_t count = 1 + dice_.any_scale(20); count != 0; --count) make_call(client);
    } else if (roll < 97) {
      ChannelCallEntry& call =
          *client.calls
               .rbegin()[static_cast<std::ptrdiff_t>(dice_.any_scale(client.calls.size() - 1))];
      stage_.note("call ", call.number, " is cancelled");
      call.may_be_cancelled = true;
      call.cargo.has_stream() ? call.cargo.cancel_stream() : client.channel.cancel(call.id);
    } else {
      stage_.note("a channel is replaced");
      client = any_client(*client.endpoint);
    }
  }

  void strike(sim::Host& host) {
    const std::uint64_t roll = dice_.below(100);
    if (host.server() == nullptr) {
      stage_.note(host.address(), " restarts");
      start(host);
    } else if (roll < 25) {
      stage_.note("the weather changes");
      network().set_faults({.loss = dice_.one_of({0.0, 0.01, 0.2}),
                            .duplication = dice_.one_of({0.0, 0.2}),
                            .reordering = dice_.one_of({0.0, 0.2}),
                            .max_delay = dice_.any_scale(100 * round_trip())});
    } else if (roll < 50) {
      partition(host);
    } else if (roll < 75) {
      stage_.note(host.address(), " drains");
      const Duration grace = dice_.any_scale(stage_.peer_timeout);
      stage_.count(host.server()->shutdown(grace).ok() ? "drained" : "cut");
      host.stop();
    } else {
      stage_.note(host.address(), " crashes");
      host.crash();
      if (dice_.chance(0.5)) start(host);
    }
  }

  void partition(const sim::Host& server) {
    const sim::Host* from = &server;
    const sim::Host* to = dice_.pick(hosts_);
    if (dice_.chance(0.5)) std::swap(from, to);
    stage_.note(from->address(), " cannot reach ", to->address());
    network().partition(*from, *to);
    const Duration lasting =
        dice_.up_to(dice_.one_of({100 * round_trip(), 2 * stage_.peer_timeout}));
    network().schedule(lasting, [this, from, to] { network().heal(*from, *to); });
  }

  void storm() {
    const double fault_share = dice_.one_of({0.05, 0.2, 0.4});
    for (std::uint64_t steps = 5 + dice_.below(30); steps != 0; --steps) {
      dice_.chance(fault_share) ? strike(*dice_.pick(servers_)) : act(dice_.pick(clients_));
      stage_.run_for(dice_.chance(0.9) ? dice_.up_to(2 * round_trip())
                                       : dice_.any_scale(2 * stage_.peer_timeout));
    }
  }

  void finish_calls(const char* when) {
    stage_.run_until([&] { return ledger_.pending() == 0; }, 20 * stage_.peer_timeout + 20s);
    stage_.require(ledger_.pending() == 0, ledger_.pending(), " calls did not end ", when);
  }

  void calm() {
    network().set_faults({});
    finish_calls("once the faults had stopped");
    for (sim::Host* const host : servers_) {
      if (host->server() == nullptr) start(*host);
    }
    // The partitions heal, the sessions that they broke are given up, and new ones are made.
    stage_.run_for(4 * stage_.peer_timeout + 2s);
    finish_calls("after the partitions");
    is_calm_ = true;
    for (Client& client : clients_) {
      for (const ServerStatus& server : client.channel.servers())
        stage_.require(server.status.ok(), "a server stays down: ", server.status.ToString());
      make_call(client);
      client.channel = {};
    }
    finish_calls("in the calm");
    stage_.run_for(1s);
    for (const Client& client : clients_) {
      check_nothing_left(client.endpoint->counters());
      stage_.require(client.endpoint->counters().open_sessions == 0,
                     "a session outlived its channel");
    }
    for (sim::Host* const host : servers_) check_nothing_left(host->server()->stats().counters);
    is_over_ = true;
  }

  void check_nothing_left(const Counters& counters) {
    stage_.require(counters.pending_calls + counters.pending_requests == 0, "a call is left");
    stage_.require(counters.buffers_in_use + counters.receive_budget_used_bytes == 0,
                   "memory is left");
    stage_.count("retried", counters.calls_retried);
    stage_.count("hedged", counters.calls_hedged);
    stage_.count("retries denied", counters.retries_denied);
    stage_.count("returned", counters.requests_held_back);
    stage_.count_transfers(counters);
  }

  Stage stage_;
  Dice& dice_ = stage_.dice;
  ChannelLedger ledger_{stage_};
  const double reject_chance_ = dice_.one_of({0.0, 0.1, 0.5});
  std::vector<sim::Host*> hosts_;
  std::vector<sim::Host*> servers_;
  std::vector<std::string> addresses_;
  std::vector<Client> clients_;
  bool is_calm_ = false;
  /// The network is being destroyed, and has no clock.
  bool is_over_ = false;
};

}  // namespace

Verdict run_channel_scenario(std::uint64_t seed, std::ostream* trace) {
  return ChannelScenario(seed, trace).run();
}

}  // namespace rpc::test::scenarios
