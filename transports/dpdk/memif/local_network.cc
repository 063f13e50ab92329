#include "transports/dpdk/memif/local_network.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "lib/base/log.h"
#include "lib/base/start_thread.h"
#include "lib/net/system_error.h"
#include "transports/dpdk/eal.h"

namespace rpc::dpdk {
namespace {

using namespace std::chrono_literals;
using detail::concat;

constexpr std::chrono::milliseconds kSetupTimeout = 30s;
// How long the result of a dial is cached, since an address may pass to another process.
constexpr Duration kDialLifetime = 1s;
constexpr Duration kRedialInterval = 5ms;
constexpr std::size_t kMaxDials = 4096;
// Most connection threads only learn that the link already exists, and exit at once.
constexpr std::size_t kMaxConnections = 256;

// The 1 in the name is the version of the setup protocol below.
SocketName socket_of(const Address& address) {
  return {concat("librpc-dpdk-1/", geteuid(), "/", to_string(address))};
}

}  // namespace

struct LocalNetwork::PeerInfo {
  Mac mac;
  std::uint16_t mtu;
  std::uint16_t descriptors;
  bool build;
};

absl::StatusOr<std::shared_ptr<Network>> LocalNetwork::open(const Config& config) {
  auto network = std::make_shared<LocalNetwork>();
  if (absl::Status status = network->prepare_for_memif(config); !status.ok()) return status;
  network->listeners_epoll_ = net::FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
  if (!network->listeners_epoll_) return net::system_error(errno, "cannot make an epoll instance");
  network->acceptor_ = detail::start_thread([self = network.get()] { self->accept_connections(); });
  return network;
}

LocalNetwork::~LocalNetwork() {
  stop_.raise();
  if (acceptor_.joinable()) acceptor_.join();
  for (ConnectionThread& connection : connections_) connection.thread.join();
}

absl::Status LocalNetwork::admit(LocalEndpoint& endpoint, const Config& config) {
  endpoint.address = config.address;
  return choose_port(endpoint.address, [&](const Address& address) {
    absl::StatusOr<net::FileDescriptor> listener = listen_on(socket_of(address));
    if (absl::IsAlreadyExists(listener.status())) {
      return absl::AlreadyExistsError(
          concat("another dpdk endpoint has ", to_string(address), "; choose another port"));
    }
    if (!listener.ok()) return listener.status();
    const std::scoped_lock lock(mutex_);
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (epoll_ctl(listeners_epoll_.get(), EPOLL_CTL_ADD, listener->get(), &event) != 0) {
      return net::system_error(errno, "cannot watch a socket");
    }
    listeners_[&endpoint] = *std::move(listener);
    return absl::OkStatus();
  });
}

void LocalNetwork::release(LocalEndpoint& endpoint) {
  const std::scoped_lock lock(mutex_);
  epoll_ctl(listeners_epoll_.get(), EPOLL_CTL_DEL, listeners_[&endpoint].get(), nullptr);
  listeners_.erase(&endpoint);
}

absl::StatusOr<std::optional<Path>> LocalNetwork::find(LocalEndpoint& from, const Address& peer,
                                                       const Subnet& /*subnet*/) {
  if (is_loopback(from.address.ip) && !is_loopback(peer.ip)) {
    return absl::InvalidArgumentError(
        concat(format_ip(peer.ip), " is out of reach of the device memif, which links only the ",
               "processes of this machine; set device and dpdk_ip"));
  }
  const Time now = shared_now();
  const DialKey key(peer.ip, peer.port);
  const std::scoped_lock lock(mutex_);
  if (dials_.size() >= kMaxDials) {
    std::erase_if(dials_, [now](const auto& entry) { return now >= entry.second.expiry; });
    if (dials_.size() >= kMaxDials && !dials_.contains(key)) return std::nullopt;
  }
  Dial& dial = dials_[key];
  if (now < dial.expiry) {
    if (!dial.failure.ok()) return dial.failure;
    const auto link = dial.network ? links_.find(*dial.network) : links_.end();
    if (link == links_.end() || link->second == 0) return std::nullopt;
    return Path{link->first, peer.port, peer.ip, link->second};
  }
  // A missing listener is not an error, since the peer may still be starting.
  dial = {.expiry = now + kRedialInterval};
  start_connection(connect_to(socket_of(peer)), key);
  return std::nullopt;
}

void LocalNetwork::accept_connections() {
  while (stop_.wait_for({listeners_epoll_.get()}, StopSignal::kForever)) {
    std::unique_lock lock(mutex_);
    for (const auto& [endpoint, listener] : listeners_) {
      start_connection(accept_from(listener.get()), std::nullopt);
    }
    lock.unlock();
    // Avoids spinning when descriptors have run out, which leaves a listener readable.
    stop_.wait_for({}, 1ms);
  }
}

void LocalNetwork::start_connection(net::FileDescriptor socket, std::optional<DialKey> dialled) {
  connections_.remove_if([](ConnectionThread& connection) {
    const bool done = connection.done;
    if (done) connection.thread.join();
    return done;
  });
  // A memif peer can crash this process, so it must run as the same user.
  if (!socket || peer_of(socket.get()).uid != geteuid() || connections_.size() >= kMaxConnections)
    return;
  ConnectionThread& connection = connections_.emplace_back();
  try {
    connection.thread =
        detail::start_thread([this, &connection, owned = std::move(socket), dialled]() mutable {
          run_connection(owned.get(), dialled);
          owned.reset();
          connection.done = true;
        });
    if (dialled) dials_[*dialled].expiry = kNever;
  } catch (const std::system_error&) {
    // No thread could be started. The dialing side will retry.
    connections_.pop_back();
  }
}

template <typename T>
std::optional<T> LocalNetwork::exchange(int socket, const T& own) const {
  if (!send_message(socket, std::as_bytes(std::span(&own, 1))) ||
      !stop_.wait_for({socket}, kSetupTimeout)) {
    return std::nullopt;
  }
  const std::optional<SocketMessage> message = receive_message(socket);
  if (!message || message->size != sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, message->data.data(), sizeof(T));
  return value;
}

// Two networks may dial each other at once, so the one with the lower MAC decides which connection
// gets the link.
std::optional<LocalNetwork::PeerInfo> LocalNetwork::exchange_peer_info(int socket) {
  PeerInfo own{};
  own.mac = properties_.mac;
  own.mtu = properties_.mtu;
  own.descriptors = static_cast<std::uint16_t>(properties_.rx_capacity_frames);
  std::optional<PeerInfo> peer = exchange(socket, own);
  if (!peer || peer->mac == own.mac) return std::nullopt;

  std::unique_lock lock(mutex_);
  const bool claimed = own.mac < peer->mac && links_.emplace(peer->mac, 0).second;
  lock.unlock();
  // A claim holds even if the peer has exited: building the link then fails, and releases it.
  peer->build = exchange(socket, std::uint8_t{claimed}).value_or(0) != 0 || claimed;
  return peer;
}

absl::StatusOr<std::unique_ptr<MemifLink>> LocalNetwork::build_link(int socket,
                                                                    const PeerInfo& peer) {
  const Devargs device =
      properties_.mac < peer.mac
          ? Devargs("net_memif,role=server")
          : memif_client(std::min(properties_.mtu, peer.mtu),
                         std::max<std::uint16_t>(properties_.rx_capacity_frames, peer.descriptors));
  auto memif = MemifLink::establish(device, socket, pool(), stop_);
  // Neither side sends before both can receive.
  if (memif.ok() && !exchange(socket, std::uint8_t{1})) return absl::AbortedError("the peer left");
  return memif;
}

void LocalNetwork::run_connection(int socket, std::optional<DialKey> dialled) {
  const std::optional<PeerInfo> peer = exchange_peer_info(socket);
  absl::StatusOr<std::unique_ptr<MemifLink>> memif = nullptr;
  if (peer && peer->build) memif = build_link(socket, *peer);
  const bool is_linked = memif.ok() && *memif != nullptr;
  const LinkId id =
      is_linked ? vswitch_.add_link((*memif)->link(std::min(properties_.mtu, peer->mtu))) : 0;
  const bool failed_here = !memif.ok() && !absl::IsAborted(memif.status());
  if (failed_here && !dialled) {
    detail::log(detail::LogLevel::kWarning,
                concat("cannot link to a calling process: ", memif.status().message()));
  }

  std::unique_lock lock(mutex_);
  if (is_linked) links_[peer->mac] = id;
  if (dialled) {
    const bool answered = peer && memif.ok();
    dials_[*dialled] = {
        .expiry = shared_now() + (answered || failed_here ? kDialLifetime : kRedialInterval),
        .network = answered ? std::optional(peer->mac) : std::nullopt,
        .failure = failed_here ? memif.status() : absl::OkStatus()};
  }
  if (!peer || !peer->build) return;

  if (is_linked) {
    lock.unlock();
    // Nothing follows the handshake, so the socket becomes readable only when the peer closes it.
    stop_.wait_for({socket}, StopSignal::kForever);
    lock.lock();
  }
  if (const auto link = links_.find(peer->mac); link != links_.end() && link->second == id) {
    links_.erase(link);
  }
  std::erase_if(dials_, [&](const auto& entry) { return entry.second.network == peer->mac; });
  lock.unlock();
  if (is_linked) vswitch_.remove_link(id);
}

}  // namespace rpc::dpdk
