#include <array>

#include "lib/base/text.h"
#include "lib/net/local_routes.h"
#include "lib/net/resolver.h"
#include "lib/time/arithmetic.h"
#include "librpc/diagnostics.h"
#include "transports/shm/direct_transfers.h"
#include "transports/shm/driver.h"
#include "transports/shm/peers.h"

namespace rpc::shm {
namespace {

constexpr SettingSpec kAllowOtherUsers{
    .name = "shm_allow_other_users",
    .type = SettingType::kBool,
    .default_value = "off",
    .help = "Share memory with processes of other users, as client and as server"};
constexpr SettingSpec kMaxPeers{.name = "shm_max_peers",
                                .type = SettingType::kInteger,
                                .default_value = "16384",
                                .help = "Endpoints that may be connected to this one at once",
                                .min = 1,
                                .max = 1e6};
constexpr std::array kSettings = {kAllowOtherUsers, kMaxPeers, kDirectTransferSetting};

constexpr std::int64_t kDefaultDatagramBytes = 16384;
// How long a new peer may wait for an endpoint that never sleeps. A system call so rare stays out
// of the 99th percentile.
constexpr Duration kSocketCheckInterval = std::chrono::microseconds(500);
constexpr Duration kBacklogRetry = std::chrono::milliseconds(10);

std::string address_of(std::uint32_t port) { return detail::concat("127.0.0.1:", port); }

// The port alone identifies an endpoint, so another host's address must be refused here.
absl::Status require_this_host(const net::SocketAddress& address) {
  if (address.is_loopback() || address.is_wildcard() || net::LocalRoutes().contains(address)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(detail::concat(
      address.host(), " is not this host, which is all that shm reaches; use 127.0.0.1, or udp"));
}

ShmDirect::Thresholds choose_thresholds(Settings& settings) {
  // Below this size, a second copy costs less than a round trip and a system call.
  constexpr std::int64_t kBodyBytes = 64 << 10;
  // The ring's two copies run in parallel on two cores, which is faster until a message is large
  // enough for its sender to share the direct copy. Only a body is guaranteed a single copy.
  constexpr std::size_t kPayloadBytes = 1 << 20;
  const std::size_t bytes = settings.integer(kDirectTransferSetting, kBodyBytes);
  return {bytes, settings.is_given(kDirectTransferSetting) ? bytes : kPayloadBytes};
}

class ShmTransport final : public Transport {
 public:
  ShmTransport(Peers peers, std::uint32_t datagram_bytes, ShmDirect::Thresholds direct)
      : peers_(std::move(peers)),
        direct_(peers_, direct, [this] { report_progress(); }),
        info_{.name = "shm",
              .address = address_of(peers_.port()),
              .max_datagram_bytes = datagram_bytes,
              .rx_capacity_packets = ring_capacity(datagram_bytes),
              .tx_batch_packets = 8,
              .packing_bytes = 1024} {}

  const TransportInfo& info() const override { return info_; }

  std::size_t send(std::span<const TxPacket> packets, Time now) override {
    for (auto packet = packets.begin(); packet != packets.end();) {
      const Route& route = packet->route;
      Channel* const channel = peers_.channel_for(route, now);
      do {
        if (channel == nullptr || !channel->write(*packet)) ++send_drops_;
        ++packet;
      } while (packet != packets.end() && packet->route == route);
      if (channel != nullptr) channel->flush(now);
    }
    return packets.size();
  }

  Burst receive(Time now) override {
    if (now >= next_socket_check_) [[unlikely]] {
      next_socket_check_ = now + kSocketCheckInterval;
      peers_.poll_set().park_idle();
      peers_.check_sockets(now);
      if (peers_.take_departures()) report_departure();
    }
    if (now >= direct_.next_reap()) [[unlikely]] {
      direct_.reap(now);
    }
    const Burst burst = peers_.poll_set().read(now);
    if (burst.packets.empty()) direct_.write_invited();
    return burst;
  }

  Route route_of(const RxPacket& packet) override {
    return reinterpret_cast<const Channel*>(packet.handle)->route();
  }

  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now) override {
    return resolver_.look_up(address, now);
  }

  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    const auto peer = resolver_.resolve(address, now);
    if (!peer.ok()) return peer.status();
    if (!peer->has_value()) return std::nullopt;
    if (absl::Status local = require_this_host(**peer); !local.ok()) return local;
    return peers_.route_to((*peer)->port);
  }

  std::string describe(const Route& route) const override {
    return address_of(route.as<PeerId>().port);
  }

  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }

  // A restarted server counts as present, and will itself reset the sessions that it does not know.
  Presence presence_of(const Route& route, Time now) override {
    return peers_.channel_for(route, now) != nullptr ? Presence::kPresent : Presence::kGone;
  }

  int wait_fd() const override { return peers_.fd(); }

  Duration prepare_to_wait(Time now) override {
    if (direct_.is_invited()) return Duration::zero();
    next_socket_check_ = Time::min();
    if (!peers_.poll_set().park_all()) return Duration::zero();
    return std::min(peers_.has_backlog() ? kBacklogRetry : Duration::max(),
                    detail::until(direct_.next_reap(), now));
  }

  DirectTransfers* direct_transfers() override { return direct_.is_enabled() ? &direct_ : nullptr; }
  void unregister_memory(std::span<std::byte> /*region*/, MemoryKey key) override {
    direct_.free_shared(key);
  }
  void quiesce() override {
    direct_.quiesce();
    peers_.hang_up();
  }

  std::vector<Fact> facts() const override {
    return {{"ring_slots", std::int64_t{kSlots}},
            {"ring_area_bytes", std::int64_t{kAreaBytes}},
            {"inline_bytes", std::int64_t{sizeof(Slot::data)}},
            {"always_polled_peers", std::int64_t{PollSet::kAlwaysPolled}}};
  }

  TransportCounters counters() const override {
    return {.receive_errors = peers_.errors(),
            .send_drops = send_drops_,
            .cooperative_copy_bytes = direct_.written_bytes()};
  }

 private:
  Time next_socket_check_ = Time::min();
  Peers peers_;
  ShmDirect direct_;
  std::uint64_t send_drops_ = 0;
  TransportInfo info_;
  net::Resolver resolver_;
};

absl::StatusOr<std::unique_ptr<Transport>> open_shm(std::string_view address, Settings& settings) {
  const absl::StatusOr<net::HostPort> local = net::parse_local_address(address);
  if (!local.ok()) return local.status();
  if (!local->host.empty()) {
    const auto host = net::resolve_blocking(*local, net::Family::kAny);
    if (!host.ok()) return host.status();
    if (absl::Status here = require_this_host(*host); !here.ok()) return here;
  }
  absl::StatusOr<ControlSocket> control_socket =
      ControlSocket::listen(local->port, settings.flag(kAllowOtherUsers));
  if (!control_socket.ok()) return control_socket.status();
  absl::StatusOr<Peers> peers =
      Peers::create(*std::move(control_socket), settings.integer(kMaxPeers));
  if (!peers.ok()) return peers.status();
  return std::make_unique<ShmTransport>(*std::move(peers),
                                        settings.integer(kMtuSetting, kDefaultDatagramBytes),
                                        choose_thresholds(settings));
}

TransportSurvey survey_shm() {
  TransportSurvey survey{.status = ControlSocket::listen(0, false).status(),
                         .facts = {{"bytes_per_peer", std::int64_t{sizeof(SegmentMemory)}}}};
  survey.status.Update(create_segment_file().status());
  return survey;
}

}  // namespace

TransportDriver driver() {
  return {.name = "shm", .settings = kSettings, .open = open_shm, .survey = survey_shm};
}

}  // namespace rpc::shm
