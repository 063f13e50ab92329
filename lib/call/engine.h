// The protocol of one endpoint: datagrams and time go in, datagrams and upcalls come out.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lib/call/call_context.h"
#include "lib/call/connection.h"
#include "lib/packet/multiplexer.h"

namespace rpc::detail {

/// Owns the sessions, and joins the packet layer to the call layer. Before it is destroyed, its
/// sessions must be aborted.
class Engine {
 public:
  struct Config {
    LinkConfig link;
    CallConfig call;
    Secrets::Key key{};
    const PreparedAlgorithm* default_algorithm = nullptr;
  };

  /// About this many sessions fit in the CPU cache. With more, it pays to prefetch them.
  static constexpr std::uint32_t kCachedSessions = 256;

  Engine(const Config& config, Transport& transport, const Clock& clock, Alarm& alarm,
         BufferPool& pool, SessionObserver& observer);

  CallContext& context() { return context_; }
  Multiplexer& multiplexer() { return multiplexer_; }

  absl::StatusOr<Connection*> connect(std::string_view address, std::string server_name);

  /// Stops accepting and initiating sessions.
  void begin_shutdown() {
    is_shutting_down_ = true;
    multiplexer_.acceptor().stop_accepting();
  }
  bool is_shutting_down() const { return is_shutting_down_; }

  /// Finds a session by its link's id, which is below `id_limit()`.
  Connection* find(std::uint32_t id) const {
    return id < connections_.size() ? connections_[id].get() : nullptr;
  }
  std::size_t id_limit() const { return connections_.size(); }
  std::size_t session_count() const { return multiplexer_.context().links.size(); }

  /// Prefetches the sessions of a burst, so that their cache misses overlap.
  void prefetch(std::span<const RxPacket> packets);

  /// Returns the `deliver` that a Multiplexer needs, which passes frames to the link's Connection.
  /// It runs handlers and callbacks.
  template <typename Sink>
  static auto deliver_to(Sink& sink, Time arrived_at) {
    return [&sink, arrived_at](Link& link, Bytes frames) {
      return Connection::of(link).receive(frames, arrived_at, sink);
    };
  }

  /// Returns the `deliver_run` of `Multiplexer::receive_predicted`.
  template <typename Sink>
  static auto deliver_runs_to(Sink& sink, Time arrived_at) {
    return [&sink, arrived_at](Link& link, std::span<const RxPacket> packets) {
      return Connection::of(link).receive_run(packets, arrived_at, sink);
    };
  }

  /// Sends what is ready, and returns whether the transport accepted any packet.
  bool flush();

  /// Call this when the transport has reported progress. Returns whether any transfer was waiting.
  bool advance_direct_transfers(RequestSink& sink);

  /// Must precede every kind of timer, which would not see a message that is being coalesced.
  void flush_coalescers(RequestSink& sink);

  /// Fails the calls whose deadlines had passed when the endpoint last polled for packets.
  void run_deadlines(Time received_at);

  /// Runs the links' timers: probes, loss detection and delayed acknowledgements. Receive pending
  /// packets before calling this, or a timeout may fire spuriously.
  void run_timers(Time received_at);

  /// Runs deferred upcalls and frees finished sessions. Returns whether there were any.
  bool finish_pass() { return has_deferred_work() && run_deferred_work(); }

  /// The next time that there is work other than sending, pacing and receiving.
  Time next_timer() const;

  /// Gracefully closes the sessions that this endpoint initiated, or if `initiated` is false, those
  /// that it accepted. Returns whether there were any.
  bool close_sessions(bool initiated);

  /// Counts the sessions with a call in progress or something to send.
  std::size_t count_sessions_with_work();

  /// Ends every session at once. Must not be called from a callback.
  void abort_all(Cause cause, std::string_view reason);

 private:
  Connection& add_connection();
  bool has_deferred_work() const {
    return context_.upcalls.has_deferred() || multiplexer_.context().links.has_finished();
  }
  bool run_deferred_work();

  /// `visit` may add sessions, and may not remove any.
  template <typename Visit>
  void for_each(Visit visit) {
    for (std::uint32_t id = 0; id < connections_.size(); ++id) {
      if (Connection* connection = find(id)) visit(*connection);
    }
  }

  CallContext context_;
  Multiplexer multiplexer_;
  const PreparedAlgorithm& default_algorithm_;
  std::vector<std::unique_ptr<Connection>> connections_;
  /// The link id in the first packet of the last burst that `prefetch` examined.
  std::uint32_t last_burst_link_ = 0;
  bool is_shutting_down_ = false;
};

}  // namespace rpc::detail
