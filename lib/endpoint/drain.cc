#include "lib/endpoint/drain.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/time/arithmetic.h"

namespace rpc::detail {

void Drain::start(Duration notice) {
  if (std::exchange(engine_.context().is_draining, true)) return;
  notice_ends_at_ = after(engine_.context().clock.refresh(), notice);
  engine_.multiplexer().acceptor().stop_accepting();
  for (std::uint32_t id = 0; id < engine_.id_limit(); ++id) {
    if (Connection* const session = engine_.find(id)) session->send_go_away();
  }
  watch_clients();
}

void Drain::watch_clients() {
  // A client sends the requests that it had already started no later than its acknowledgement of
  // the GoAway.
  const auto has_moved = [](Connection& session) {
    if (!session.is_live()) return true;
    session.link().request_immediate_ack();
    return session.link().is_settled() && has_no_open_requests(session);
  };
  const Time now = engine_.context().clock.refresh();
  if (now >= notice_ends_at_ || moved_.is_done(engine_, has_moved))
    return dispatcher_.refuse_clients();
  constexpr Duration kInterval = std::chrono::milliseconds(1);
  timers_.add(std::min(now + kInterval, notice_ends_at_), [this] { watch_clients(); });
}

}  // namespace rpc::detail
