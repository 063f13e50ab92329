#include "lib/call/engine.h"

#include <algorithm>
#include <utility>

#include "lib/base/prefetch.h"
#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {
namespace {

// A direct transfer is neither encrypted nor subject to injected loss.
bool allows_direct_transfers(const LinkConfig& config) {
  return !config.security.seals() && config.drop_probability == 0;
}

}  // namespace

Engine::Engine(const Config& config, Transport& transport, const Clock& clock, Alarm& alarm,
               BufferPool& pool, SessionObserver& observer)
    : context_(config.call, clock, alarm, pool, observer, transport,
               allows_direct_transfers(config.link)),
      multiplexer_(config.link, transport, context_.clock, alarm, context_.counters, config.key,
                   [this]() -> Link& { return add_connection().link(); }),
      default_algorithm_(*config.default_algorithm) {}

Connection& Engine::add_connection() {
  auto connection =
      std::make_unique<Connection>(multiplexer_.context(), context_, default_algorithm_);
  const std::uint32_t id = connection->link().id();
  if (id >= connections_.size()) connections_.resize(id + std::size_t{1});
  return *(connections_[id] = std::move(connection));
}

absl::StatusOr<Connection*> Engine::connect(std::string_view address, std::string server_name) {
  if (is_shutting_down_) {
    return make_status(Cause::kShuttingDown, "this endpoint is shutting down");
  }
  if (multiplexer_.acceptor().is_full()) {
    return make_status(Cause::kOverloaded, concat("cannot connect to ", address,
                                                  ": this endpoint has its max_sessions of ",
                                                  multiplexer_.context().config.max_links));
  }
  Connection& connection = add_connection();
  multiplexer_.dial(connection.link(), address, std::move(server_name));
  ++context_.counters.open_sessions;
  return &connection;
}

void Engine::prefetch(std::span<const RxPacket> packets) {
  if (usually(connections_.size() <= kCachedSessions)) return;
  // When bursts keep starting with the same session, most of the others are idle.
  if (const Bytes first = packets.front().data; first.size() >= sizeof(wire::PacketHeader)) {
    const std::uint32_t id = wire::header_at(first.data()).link;
    if (std::exchange(last_burst_link_, id) == id) return;
  }
  const LinkTable& links = multiplexer_.context().links;
  const auto for_each_link = [&](auto visit) {
    const Link* previous = nullptr;
    for (const RxPacket& packet : packets) {
      if (packet.data.size() < sizeof(wire::PacketHeader)) continue;
      const Link* const link = links.find(wire::header_at(packet.data.data()).link);
      if (link != nullptr && std::exchange(previous, link) != link) visit(*link);
    }
  };
  // A link begins its Connection. The second loop reads pointers that the first one prefetched.
  for_each_link([](const Link& link) { detail::prefetch(&link, sizeof(Connection)); });
  if (packets.size() > 1) for_each_link([](const Link& link) { link.prefetch_buffers(); });
}

[[gnu::flatten, gnu::noinline]] bool Engine::flush() {
  return multiplexer_.flush([](Link& link) { Connection::of(link).transmit(); });
}

bool Engine::advance_direct_transfers(RequestSink& sink) {
  if (context_.direct_transfers.empty()) return false;
  // A transfer that completes runs the application's code, which may destroy any other transfer.
  List<DirectTransfer, DirectTransfer> due;
  due.splice_back(context_.direct_transfers);
  // A transport may limit its work in each pass, so rotate which transfer goes first.
  due.push_back(due.pop_front());
  while (!due.empty()) {
    DirectTransfer& transfer = due.pop_front();
    context_.direct_transfers.push_back(transfer);
    Connection::of(transfer.link).advance(transfer, sink);
  }
  return true;
}

void Engine::run_deadlines(Time received_at) {
  context_.callers.expire(received_at, [](Caller& caller) { caller.on_timer(); });
  context_.deadlines.expire(received_at, [](Call& call) { call.caller.on_deadline(call); });
}

void Engine::flush_coalescers(RequestSink& sink) {
  while (!context_.coalescers.list.empty())
    Connection::of(context_.coalescers.list.front().link()).flush_coalescer(sink);
}

void Engine::run_timers(Time received_at) {
  multiplexer_.run_timers(received_at);
  if (rarely(context_.budget.next_check() <= received_at)) context_.budget.service(received_at);
}

[[gnu::noinline]] bool Engine::run_deferred_work() {
  context_.upcalls.run_deferred();
  for (const std::uint32_t id : multiplexer_.context().links.take_finished())
    connections_[id].reset();
  return true;
}

Time Engine::next_timer() const {
  if (has_deferred_work()) return Time();
  return std::min({multiplexer_.next_timer(), context_.callers.next_check(),
                   context_.deadlines.next_check(), context_.budget.next_check()});
}

bool Engine::close_sessions(bool initiated) {
  bool has_any = false;
  for_each([&](Connection& connection) {
    if (connection.link().is_initiator() != initiated) return;
    connection.close(Cause::kShuttingDown);
    has_any = true;
  });
  return has_any;
}

std::size_t Engine::count_sessions_with_work() {
  // Packets that the transport has not yet accepted may belong to any session.
  const bool has_refused = !multiplexer_.context().tx.empty();
  std::size_t count = 0;
  for_each([&](const Connection& connection) {
    if (has_refused ? connection.is_live() : connection.has_pending_work()) ++count;
  });
  return count;
}

void Engine::abort_all(Cause cause, std::string_view reason) {
  for_each([&](Connection& connection) {
    connection.abort(make_status(
        cause, concat("the session with ", connection.peer_name(), " ended: ", reason)));
  });
}

}  // namespace rpc::detail
