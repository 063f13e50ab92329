// Clients that keep calling, and a tally of how their calls end.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

struct Tally {
  /// Of the successes.
  Duration median() const;

  std::vector<Duration> successes;
  /// Ended as `kOverloaded` and `kNotExecuted`.
  std::size_t refusals = 0;
  std::size_t other_failures = 0;
};

struct Traffic {
  MethodId method = kEcho;
  /// Lent to each call, so it must outlast the testbed.
  Bytes payload = {};
  CallOptions options = {};
};

/// Calls on its sessions in turn, until it is stopped or destroyed.
class Load {
 public:
  Load(Testbed& bed, std::vector<Session> sessions, const Traffic& traffic);
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;
  ~Load() { stop(); }

  /// Each call that ends starts another.
  void keep_in_flight(std::size_t calls);
  /// Whatever is under way: at fixed intervals, or else at random ones with that mean.
  void call_every(Duration interval);
  void call_at_random(Duration mean_interval);
  void stop();

  std::size_t in_flight() const;
  /// The calls that have ended since it was last asked.
  Tally take_tally();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Sessions from a node to the server, which are still connecting.
std::vector<Session> connect_many(const Testbed& bed, const Node& from, std::size_t count);

/// An inline handler that keeps the server's thread for `time`.
void serve_slowly(Node& server, MethodId method, Duration time);

/// The simulator has no threads. This takes their place: a handler that answers after `time`, with
/// at most `workers` requests at once.
void serve_like_workers(Node& server, MethodId method, Duration time, std::size_t workers);

}  // namespace rpc::test::behaviour
