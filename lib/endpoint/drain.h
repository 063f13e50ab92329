// Moves an endpoint's clients away before it refuses them.
#pragma once

#include <cstdint>

#include "lib/call/engine.h"
#include "lib/endpoint/dispatcher.h"
#include "lib/endpoint/task_timers.h"

namespace rpc::detail {

/// Finds out when every accepted session has had some property, and does not look again at those
/// that have had it.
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

inline bool is_owed_nothing(Connection& session) { return session.callee().is_idle(); }

/// As `Endpoint::drain` says.
class Drain {
 public:
  Drain(Engine& engine, Dispatcher& dispatcher, TaskTimers& timers)
      : engine_(engine), dispatcher_(dispatcher), timers_(timers) {}

  void start(Duration notice);
  bool is_done() {
    return dispatcher_.refuses_clients() && answered_.is_done(engine_, is_owed_nothing);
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
