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

  /// About this many sessions stay in the cache. With more, it pays to prefetch them.
  static constexpr std::uint32_t kCachedSessions = 256;

  Engine(const Config& config, Transport& transport, const Clock& clock, Alarm& alarm,
         BufferPool& pool, SessionObserver& observer);

  CallContext& context() { return context_; }
  Multiplexer& multiplexer() { return multiplexer_; }

  absl::StatusOr<Connection*> connect(std::string_view address, std::string server_name);

  /// From now on, it neither accepts sessions nor makes any.
  void begin_shutdown() {
    is_shutting_down_ = true;
    multiplexer_.acceptor().stop_accepting();
  }
  bool is_shutting_down() const { return is_shutting_down_; }

  /// By the id of its link. No id reaches `id_limit()`.
  Connection* find(std::uint32_t id) const {
    return id < connections_.size() ? connections_[id].get() : nullptr;
  }
  std::size_t id_limit() const { return connections_.size(); }
  std::size_t session_count() const { return multiplexer_.context().links.size(); }

  /// Starts to fetch the sessions of a burst, so that their cache misses overlap.
  void prefetch(std::span<const RxPacket> packets) const;

  template <typename Sink>
  void receive(const RxPacket& packet, const Arrival& arrival, Sink& sink) {
    multiplexer_.receive(packet, arrival, [&](Link& link, Bytes frames) {
      return Connection::of(link).receive(frames, arrival, sink);
    });
  }

  /// Returns whether the transport took anything.
  bool flush();

  /// Ends the calls whose time is up.
  void run_deadlines();

  /// For when the transport has reported progress. Returns whether any was waiting.
  bool advance_direct_transfers(RequestSink& sink);

  /// Runs timeouts, so what has arrived should be received first.
  void run_timers(Time received_at);

  /// Runs deferred upcalls and frees finished sessions. Returns whether there were any.
  bool finish_pass() { return has_leftovers() && run_leftovers(); }

  /// When there is next something to do, apart from sending, pacing and receiving.
  Time next_timer() const;

  /// Closes, after their calls, the sessions that this endpoint made or else those that it
  /// accepted. Returns whether there were any.
  bool close_sessions(bool initiated);

  /// The sessions with a call under way or something to send.
  std::size_t count_unfinished();

  /// Ends every session at once. Not during a callback.
  void abort_all(Cause cause, std::string_view reason);

 private:
  Connection& add_connection();
  bool has_leftovers() const {
    return context_.upcalls.has_deferred() || multiplexer_.context().links.has_finished();
  }
  bool run_leftovers();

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
  bool is_shutting_down_ = false;
};

}  // namespace rpc::detail
