// The protocol of one endpoint: datagrams and time go in, datagrams and upcalls come out.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string_view>

#include "lib/base/log.h"
#include "lib/protocol/acceptor.h"
#include "lib/protocol/call_pool.h"
#include "lib/protocol/context.h"
#include "lib/protocol/secrets.h"
#include "lib/protocol/session_table.h"

namespace rpc::detail {

/// Every method works at `context().now`, which its owner keeps. Before it is destroyed, its
/// sessions must be aborted.
class Engine {
 public:
  Engine(const Config& config, const Surroundings& surroundings, const Secrets::Key& key,
         const PreparedAlgorithm& default_algorithm)
      : context_(config, surroundings, calls_),
        secrets_(key),
        sessions_(context_, default_algorithm),
        acceptor_(context_, sessions_, secrets_) {}

  Context& context() { return context_; }
  const Context& context() const { return context_; }
  const SessionTable& sessions() const { return sessions_; }

  absl::StatusOr<Connection*> connect(std::string_view address);

  /// Starts to fetch the sessions of a burst, so that their cache misses overlap.
  void prefetch(std::span<const RxPacket> packets) const;

  void receive(const RxPacket& packet, const Arrival& arrival);

  /// Must follow `receive`, before the timers run, and before sending unless the packet came alone.
  void take_late_ack() {
    if (context_.late_ack.channel != nullptr) context_.late_ack.channel->take_late_ack();
  }

  /// Makes the sessions ready whose pace allows another packet.
  void run_pacing() {
    context_.pacing.expire(context_.now, [](Channel& channel) { channel.make_ready(); });
  }

  /// Ends the calls whose time is up.
  void run_deadlines() { context_.deadlines.expire(context_.now, expire); }

  /// Runs timeouts, so what has arrived should be received first.
  void run_timers();

  /// Runs deferred upcalls and frees finished sessions. Returns whether there were any.
  bool finish_pass() {
    return (context_.upcalls.has_deferred() || !context_.finished.empty()) && run_leftovers();
  }

  /// Fills the TxQueue from the sessions that are ready, which take turns.
  void fill_tx_queue() {
    context_.tx.set_time(context_.now);
    while (!context_.ready.empty() && context_.tx.has_room()) {
      static_cast<Connection&>(context_.ready.pop_front()).transmit();
    }
  }

  /// Records that the leading `count` datagrams of the TxQueue were in this host until now.
  void postpone_sent(std::size_t count);

  /// When there is next something to do, apart from sending and receiving.
  Time next_timer() const;

  /// Closes, after their calls, the sessions that this endpoint made or else those that it
  /// accepted. Returns whether there were any.
  bool close_sessions(bool initiated);

  /// The sessions with a call under way or something to send.
  std::size_t count_unfinished();

  void stop_accepting() { acceptor_.stop_accepting(); }

  /// Ends every session at once. Not during a callback.
  void abort_all(Cause cause, std::string_view reason);

 private:
  static void expire(Call& call);
  wire::Verdict dispatch_rare(const RxPacket& packet);
  wire::Verdict on_ending(const RxPacket& packet);
  wire::Verdict on_handshake(const RxPacket& packet);
  void count_dropped(const RxPacket& packet, wire::Verdict verdict);
  bool run_leftovers();

  CallPool calls_;
  Context context_;
  Secrets secrets_;
  Destinations destinations_;
  SessionTable sessions_;
  Acceptor acceptor_;
  LogLimiter malformed_log_;
  LogLimiter stray_log_;
};

}  // namespace rpc::detail
