#include "tests/behaviour/load.h"

#include <algorithm>
#include <utility>

namespace rpc::test::behaviour {

Duration Tally::median() const {
  REQUIRE(!successes.empty());
  std::vector<Duration> times = successes;
  std::ranges::nth_element(times, times.begin() + std::ssize(times) / 2);
  return times[times.size() / 2];
}

struct Load::State : std::enable_shared_from_this<State> {
  State(sim::Network& on, std::vector<Session> to, const Traffic& what)
      : network(on),
        sessions(std::move(to)),
        traffic(what),
        random(network.now().time_since_epoch().count()) {}

  void call(const Session& session, bool repeats) {
    auto on_done = [self = shared_from_this(), session, repeats,
                    started_at = network.now()](const Response& response) {
      --self->in_flight;
      if (self->is_stopped && !response.ok()) return;
      self->count(response, self->network.now() - started_at);
      if (repeats && !self->is_stopped && session.status().ok()) self->call(session, true);
    };
    const auto started =
        session.call(traffic.method, MsgBuf::wrap(traffic.payload), traffic.options, on_done);
    ++(started.ok() ? in_flight : tally.other_failures);
  }

  void count(const Response& response, Duration took) {
    if (response.ok()) return tally.successes.push_back(took);
    const bool is_refusal =
        Ending{response.cause(), response.execution()} == not_run(Cause::kOverloaded);
    ++(is_refusal ? tally.refusals : tally.other_failures);
  }

  const Session& next_session() { return sessions[turn++ % sessions.size()]; }

  void tick(Duration interval, bool is_random) {
    if (is_stopped) return;
    call(next_session(), false);
    const double scale = is_random ? std::exponential_distribution<>()(random) : 1;
    network.schedule(
        std::chrono::duration_cast<Duration>(interval * scale),
        [self = shared_from_this(), interval, is_random] { self->tick(interval, is_random); });
  }

  sim::Network& network;
  std::vector<Session> sessions;
  Traffic traffic;
  std::minstd_rand random;
  std::size_t turn = 0;
  std::size_t in_flight = 0;
  bool is_stopped = false;
  Tally tally;
};

Load::Load(Testbed& bed, std::vector<Session> sessions, const Traffic& traffic)
    : state_(std::make_shared<State>(bed.network, std::move(sessions), traffic)) {}

void Load::keep_in_flight(std::size_t calls) {
  while (calls-- != 0) state_->call(state_->next_session(), true);
}

void Load::call_every(Duration interval) { state_->tick(interval, false); }
void Load::call_at_random(Duration mean_interval) { state_->tick(mean_interval, true); }
void Load::stop() { state_->is_stopped = true; }
std::size_t Load::in_flight() const { return state_->in_flight; }
Tally Load::take_tally() { return std::exchange(state_->tally, {}); }

std::vector<Session> connect_many(const Testbed& bed, const Node& from, std::size_t count) {
  std::vector<Session> sessions(count);
  for (Session& session : sessions) session = from.connect(bed.server);
  return sessions;
}

void serve_slowly(Node& server, MethodId method, Duration time) {
  server->serve(method, [&server, time](Request request) {
    ++server.handled;
    server.host->stall(time);
    request.respond();
  });
}

void serve_like_workers(Node& server, MethodId method, Duration time, std::size_t workers) {
  const auto handler = [&server, time](Request request) {
    ++server.handled;
    server->run_after(time, [request = std::move(request)]() mutable { request.respond(); });
  };
  server->serve(method, handler, {.max_concurrency = workers});
}

}  // namespace rpc::test::behaviour
