// Graceful draining: asks an endpoint's clients to move to other servers before refusing their
// requests.
#pragma once

#include <cstdint>

#include "lib/call/engine.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/task_timers.h"

namespace rpc::detail {

/// Detects when every accepted session has satisfied a predicate. Each check resumes at the first
/// session that did not, so no session is rechecked once it has passed.
class ClientSweep {
 public:
  template <typename Has>
  bool is_done(const Engine& engine, Has has) {
    for (; next_id_ < engine.id_limit(); ++next_id_) {
      Connection* const session = engine.find(next_id_);
      if (session != nullptr && !session->link().is_initiator() && !has(*session)) return false;
    }
    return true;
  }

 private:
  std::uint32_t next_id_ = 0;
};

inline bool has_no_open_requests(Connection& session) { return session.callee().is_idle(); }

/// Implements `Endpoint::drain`: sends GoAway on every session, and starts to refuse clients once
/// they have all acknowledged it and gone idle, or the notice period has ended.
class Drain {
 public:
  Drain(Engine& engine, Dispatcher& dispatcher, TaskTimers& timers)
      : engine_(engine), dispatcher_(dispatcher), timers_(timers) {}

  void start(Duration notice);
  bool is_done() {
    return dispatcher_.refuses_clients() && answered_.is_done(engine_, has_no_open_requests);
  }

 private:
  void watch_clients();

  Engine& engine_;
  Dispatcher& dispatcher_;
  TaskTimers& timers_;
  Time notice_ends_at_;
  ClientSweep moved_;
  ClientSweep answered_;
};

}  // namespace rpc::detail
