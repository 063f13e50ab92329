#include "transports/shm/peers.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "lib/net/system_error.h"

namespace rpc::shm {
namespace {

constexpr std::uint32_t kListenerIndex = ~std::uint32_t{0};
// Bounds the work of one pass.
constexpr int kMaxEvents = 64;

}  // namespace

absl::StatusOr<Peers> Peers::create(ControlSocket control_socket, std::size_t max_accepted) {
  net::FileDescriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return net::system_error(errno, "shm cannot create an epoll descriptor");
  Peers peers(std::move(control_socket), std::move(epoll), max_accepted);
  // Edge-triggered, or a connection that cannot be accepted would keep the endpoint awake.
  absl::Status watched = peers.watch(peers.control_socket_.fd(), EPOLLIN | EPOLLET, kListenerIndex);
  if (!watched.ok()) return watched;
  return peers;
}

Peers::Peers(ControlSocket control_socket, net::FileDescriptor epoll, std::size_t max_accepted)
    : control_socket_(std::move(control_socket)),
      epoll_(std::move(epoll)),
      max_accepted_(max_accepted) {}

absl::StatusOr<Route> Peers::route_to(std::uint16_t port) {
  const auto [entry, is_new] = dialed_.try_emplace(port);
  PeerId& id = entry->second;
  if (is_new) {
    const std::uint32_t index = new_peer();
    peers_[index].was_dialed = true;
    id = {.index = index, .generation = peers_[index].generation, .port = port};
  }
  if (peers_[id.index].channel == nullptr) {
    if (absl::Status dialed = dial(id); !dialed.ok()) return dialed;
  }
  return Route::from(id);
}

void Peers::check_sockets(Time now) {
  std::array<epoll_event, kMaxEvents> events;
  const int count = std::max(epoll_wait(fd(), events.data(), kMaxEvents, 0), 0);
  for (const epoll_event& event : std::span(events).first(count)) {
    if (event.data.u32 == kListenerIndex) {
      has_backlog_ = true;
    } else {
      read_socket(event.data.u32, now);
    }
  }
  remove_finished(now);
  if (has_backlog_) accept_waiting(now);
}

void Peers::hang_up() const {
  for (const Peer& peer : peers_) {
    if (peer.socket) shutdown(peer.socket.get(), SHUT_RDWR);
  }
}

std::uint32_t Peers::new_peer() {
  if (free_indexes_.empty()) {
    peers_.emplace_back();
    return static_cast<std::uint32_t>(peers_.size() - 1);
  }
  const std::uint32_t index = free_indexes_.back();
  free_indexes_.pop_back();
  return index;
}

absl::Status Peers::watch(int socket, std::uint32_t events, std::uint32_t index) const {
  epoll_event event{.events = events, .data = {.u32 = index}};
  if (epoll_ctl(fd(), EPOLL_CTL_ADD, socket, &event) == 0) return absl::OkStatus();
  return net::system_error(errno, "cannot watch a Unix socket");
}

absl::Status Peers::attach_socket(std::uint32_t index, net::FileDescriptor socket) {
  absl::Status watched = watch(socket.get(), EPOLLIN, index);
  peers_[index].socket = std::move(socket);
  if (!watched.ok()) disconnect(index);
  return watched;
}

void Peers::attach_channel(PeerId id, const Segment& segment) {
  Peer& peer = peers_[id.index];
  peer.channel = std::make_unique<Channel>(
      segment, peer.was_dialed ? Channel::Role::kDialer : Channel::Role::kListener,
      peer.socket.get(), Route::from(id));
  poll_set_.add(*peer.channel);
}

// The rings can be written at once. The listener reads them once it has received the handshake.
absl::Status Peers::dial(PeerId id) {
  absl::StatusOr<net::FileDescriptor> socket = control_socket_.dial(id.port);
  if (!socket.ok() || !*socket) return socket.status();
  const absl::StatusOr<SharedFile> rings = create_segment_file();
  if (!rings.ok()) return rings.status();
  absl::Status status = control_socket_.send_handshake(*socket, rings->file);
  if (status.ok()) status = attach_socket(id.index, *std::move(socket));
  if (status.ok()) attach_channel(id, *to_segment(rings->mapping));
  return status;
}

void Peers::redial(PeerId id, Time now) {
  constexpr Duration kRedialInterval = std::chrono::milliseconds(1);
  if (now < peers_[id.index].next_dial) return;
  peers_[id.index].next_dial = now + kRedialInterval;
  if (const absl::Status dialed = dial(id); !dialed.ok()) report_error("cannot reach", dialed, now);
}

void Peers::accept_waiting(Time now) {
  for (int turn = 0; turn < kMaxEvents; ++turn) {
    absl::StatusOr<net::FileDescriptor> socket = control_socket_.accept();
    if (socket.ok() && !*socket) {
      has_backlog_ = false;
      return;
    }
    absl::Status status = socket.status();
    // If descriptors have run out, the connection stays in the accept queue.
    const bool is_stuck = !status.ok() && !absl::IsPermissionDenied(status);
    if (status.ok() && peers_.size() - free_indexes_.size() - dialed_.size() >= max_accepted_) {
      status = absl::ResourceExhaustedError(detail::concat("shm_max_peers is ", max_accepted_));
    }
    if (status.ok()) {
      const std::uint32_t index = new_peer();
      status = attach_socket(index, *std::move(socket));
      if (status.ok()) read_socket(index, now);
    }
    if (!status.ok()) report_error("refused", status, now);
    if (is_stuck) return;
  }
}

void Peers::read_socket(std::uint32_t index, Time now) {
  Peer& peer = peers_[index];
  if (peer.channel != nullptr) {
    peer.channel->on_socket_readable();
    poll_set_.unpark(*peer.channel);
    return;
  }
  absl::StatusOr<std::optional<Handshake>> handshake = ControlSocket::read_handshake(peer.socket);
  if (!handshake.ok()) {
    report_error("refused", handshake.status(), now);
    disconnect(index);
  } else if (std::optional<Handshake>& arrived = *handshake) {
    attach_channel({index, peer.generation, arrived->port}, arrived->segment);
  }
}

void Peers::remove_finished(Time now) {
  for (std::size_t position = poll_set_.polled().size(); position-- > 0;) {
    const Channel& channel = *poll_set_.polled()[position];
    if (!channel.is_finished()) continue;
    const auto id = channel.route().as<PeerId>();
    if (channel.state() == Channel::State::kCorrupt) {
      report_error(
          "cut off",
          absl::DataLossError(detail::concat("the rings of port ", id.port, " are corrupt")), now);
    }
    disconnect(id.index);
    has_departures_ = true;
  }
}

void Peers::disconnect(std::uint32_t index) {
  Peer& peer = peers_[index];
  if (peer.channel != nullptr) poll_set_.remove(*peer.channel);
  peer.channel.reset();
  // Closing alone would leave the socket in the epoll set if a forked child holds it too.
  epoll_ctl(fd(), EPOLL_CTL_DEL, peer.socket.get(), nullptr);
  peer.socket.reset();
  if (peer.was_dialed) return;
  ++peer.generation;
  free_indexes_.push_back(index);
}

void Peers::report_error(std::string_view what, const absl::Status& reason, Time now) {
  ++errors_;
  if (!log_limiter_.allow(now)) return;
  detail::log(detail::LogLevel::kWarning,
              detail::concat("shm ", what, " a peer: ", reason.message()));
}

}  // namespace rpc::shm
