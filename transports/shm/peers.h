// An endpoint's peers, from the first connection to the removal of their channels.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/base/log.h"
#include "librpc/transport.h"
#include "transports/shm/channel.h"
#include "transports/shm/control_socket.h"
#include "transports/shm/poll_set.h"

namespace rpc::shm {

/// What a `Route` holds. A route to a dialed port never expires, and leads to whoever listens
/// there. A route to an accepted peer ends with its connection, so no other peer can inherit it.
struct PeerId {
  std::uint32_t index = 0;
  std::uint32_t generation = 0;
  std::uint32_t port = 0;
};

class Peers {
 public:
  static absl::StatusOr<Peers> create(ControlSocket control_socket, std::size_t max_accepted);

  /// Readable when `check_sockets` has work.
  int fd() const { return epoll_.get(); }
  std::uint16_t port() const { return control_socket_.port(); }
  PollSet& poll_set() { return poll_set_; }

  /// The route to `port`, where nothing need listen yet.
  absl::StatusOr<Route> route_to(std::uint16_t port);

  /// Null if the peer cannot be reached now.
  Channel* channel_for(const Route& route, Time now) {
    const auto id = route.as<PeerId>();
    Peer& peer = peers_[id.index];
    if (peer.generation != id.generation) return nullptr;
    if (peer.channel == nullptr) redial(id, now);
    return peer.channel.get();
  }

  /// As `channel_for`, but never reconnects.
  Channel* find_channel(const Route& route) const {
    const auto id = route.as<PeerId>();
    return peers_[id.index].generation == id.generation ? peers_[id.index].channel.get() : nullptr;
  }

  /// Accepts peers, reads doorbells and removes finished channels. No burst may be in use.
  void check_sockets(Time now);

  /// Tells every peer that this side has gone. Closing would not, while a forked child has the
  /// sockets too.
  void hang_up() const;

  /// Whether a connection may be waiting that `fd()` will not announce again.
  bool has_backlog() const { return has_backlog_; }
  /// Whether a channel was removed since the last call.
  bool take_departures() { return std::exchange(has_departures_, false); }
  /// Corrupt rings and refused peers.
  std::uint64_t errors() const { return errors_; }

 private:
  struct Peer {
    /// Null until a dialed peer is reached, or an accepted one has sent its handshake.
    std::unique_ptr<Channel> channel;
    std::uint32_t generation = 0;
    net::FileDescriptor socket;
    bool was_dialed = false;
    Time next_dial = Time::min();
  };

  Peers(ControlSocket control_socket, net::FileDescriptor epoll, std::size_t max_accepted);

  std::uint32_t new_peer();
  absl::Status watch(int fd, std::uint32_t events, std::uint32_t index) const;
  absl::Status attach_socket(std::uint32_t index, net::FileDescriptor socket);
  void attach_channel(PeerId id, const Segment& segment);
  absl::Status dial(PeerId id);
  void redial(PeerId id, Time now);
  void accept_waiting(Time now);
  void read_socket(std::uint32_t index, Time now);
  void remove_finished(Time now);
  void disconnect(std::uint32_t index);
  void report_error(std::string_view what, const absl::Status& reason, Time now);

  std::vector<Peer> peers_;
  PollSet poll_set_;
  ControlSocket control_socket_;
  net::FileDescriptor epoll_;
  std::size_t max_accepted_;
  std::vector<std::uint32_t> free_indexes_;
  absl::flat_hash_map<std::uint16_t, PeerId> dialed_;
  bool has_backlog_ = false;
  bool has_departures_ = false;
  std::uint64_t errors_ = 0;
  detail::LogLimiter log_limiter_;
};

}  // namespace rpc::shm
