#include "transports/dpdk/transport.h"

#include <algorithm>
#include <thread>

#include "lib/base/text.h"
#include "lib/net/resolver.h"
#include "transports/dpdk/eal.h"
#include "transports/dpdk/receiver.h"
#include "transports/dpdk/sender.h"
#include "transports/dpdk/sleeper.h"

namespace rpc::dpdk {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::string_view, 3> kChecksumNames = {"none", "software", "offload"};

absl::StatusOr<Checksum> choose_checksum(const Abilities& abilities, Settings& settings) {
  const bool offloads = (abilities.tx_offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM) != 0;
  const std::string name = settings.text(setting::kChecksum, offloads             ? "offload"
                                                             : abilities.has_wire ? "software"
                                                                                  : "none");
  const auto checksum =
      static_cast<Checksum>(std::ranges::find(kChecksumNames, name) - kChecksumNames.begin());
  if (checksum != Checksum::kOffload || offloads) return checksum;
  // An earlier endpoint started the port without the offload.
  if (abilities.can_offload_checksums) return Checksum::kSoftware;
  return absl::InvalidArgumentError(detail::concat("dpdk_checksum is offload, which ",
                                                   abilities.driver, " cannot do; use software"));
}

std::string describe_tx_offloads(std::uint64_t offloads) {
  std::string names;
  for (; offloads != 0; offloads &= offloads - 1) {
    names +=
        detail::concat(names.empty() ? "" : " ", rte_eth_dev_tx_offload_name(offloads & -offloads));
  }
  return names.empty() ? "none" : names;
}

class DpdkTransport final : public Transport {
 public:
  DpdkTransport(std::unique_ptr<Membership> membership, const Config& config,
                const Sender::Choices& choices, Duration max_sleep)
      : membership_(std::move(membership)),
        network_(membership_->network()),
        station_(membership_->station()),
        sleeper_(*membership_, config.rx_interrupts, max_sleep),
        spares_(network_.pool()),
        receiver_(*membership_, spares_, choices.checksum != Checksum::kNone),
        sender_(*membership_, spares_, choices),
        choices_(choices),
        device_(config.device.name()),
        subnet_(config.subnet) {
    constexpr std::uint32_t kPreambleAndGapBytes = 20;
    info_ = {.name = "dpdk",
             .address = to_string(station_.address),
             .max_datagram_bytes = static_cast<std::uint32_t>(choices.max_datagram_bytes),
             .wire_overhead_bytes = sizeof(FrameHeader) + RTE_ETHER_CRC_LEN + kPreambleAndGapBytes,
             .rx_capacity_packets = network_.abilities().rx_capacity_frames,
             .tx_batch_packets = kBurst,
             .link_gbps = network_.abilities().link_gbps,
             .has_ecn = true,
             .survives_fork = false};
  }

  ~DpdkTransport() override { sleeper_.disarm(); }

  const TransportInfo& info() const override { return info_; }

  [[gnu::flatten]] std::size_t send(std::span<const TxPacket> packets, Time now) override {
    last_sent_ = now;
    const Gate::Pass pass(station_.seat);
    return pass ? sender_.send(packets, now) : 0;
  }

  [[gnu::flatten]] Burst receive(Time now) override {
    receiver_.release();
    sleeper_.disarm();
    sender_.lender().reap();
    const Gate::Pass pass(station_.seat);
    if (!pass) [[unlikely]]
      return {.packets = {}, .drained = false};
    const bool chores_due = now >= next_chores_;
    if (chores_due) [[unlikely]]
      do_chores(now);
    const bool drained = receiver_.receive(chores_due, now);
    if (!receiver_.packets().empty()) last_received_ = now;
    // Built in place: copying a fresh Burst stalls the processor for as long as an empty poll
    // takes.
    return {receiver_.packets(), drained};
  }

  Route route_of(const RxPacket& packet) override {
    return Route::from(Receiver::way_back(packet));
  }

  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now) override {
    return resolver_.look_up(address, now);
  }

  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    const auto resolved = resolver_.resolve(address, now);
    if (!resolved.ok()) return resolved.status();
    const Gate::Pass pass(station_.seat);
    if (!resolved->has_value() || !pass) return std::nullopt;
    const Address peer{(*resolved)->ipv4().s_addr, rte_cpu_to_be_16((*resolved)->port)};
    if (const std::optional<Path> near = network_.find_station(peer)) return Route::from(*near);
    // Otherwise connecting would time out, and blame the peer.
    if (!link_.ok()) check_link();
    if (!link_.ok()) return link_;
    // An answer is on its way, so the endpoint should not sleep long.
    last_sent_ = now;
    const absl::StatusOr<std::optional<Path>> path = network_.find(station_, peer, subnet_);
    if (!path.ok()) return path.status();
    return path->has_value() ? std::optional(Route::from(**path)) : std::nullopt;
  }

  std::string describe(const Route& route) const override {
    const auto path = route.as<Path>();
    return to_string({path.ip, path.port});
  }

  bool is_on_this_host(const Route& route, Time /*now*/) override {
    return route.as<Path>().link == Switchboard::kLoopback || network_.ends_on_this_host();
  }

  // A link to a process of this host is unplugged only when that process has let go of it.
  Presence presence_of(const Route& route, Time /*now*/) override {
    const LinkId link = route.as<Path>().link;
    if (link == Switchboard::kLoopback || !network_.ends_on_this_host()) return Presence::kUnknown;
    const Gate::Pass pass(station_.seat);
    if (pass) {
      return network_.switchboard().link(link) != nullptr ? Presence::kPresent : Presence::kGone;
    }
    // The links cannot be read now, so the endpoint is made to ask again.
    reported_departures_ = 0;
    return Presence::kPresent;
  }

  int wait_fd() const override { return sleeper_.fd(); }

  Duration prepare_to_wait(Time now) override {
    receiver_.release();
    const Gate::Pass pass(station_.seat);
    // The thread that closed the gate may need this CPU.
    if (!pass) return 20us;
    if (report_departures()) return Duration::zero();
    const Duration limit = sleeper_.arm(now - std::max(last_sent_, last_received_));
    if (limit == Duration::zero()) return limit;
    receiver_.look_ahead();
    if (!station_.inbox.empty()) return Duration::zero();
    // Only a pass releases bodies, since `run_until` may be waiting for that and looks after each.
    return sender_.lender().has_loans() ? std::min(limit, kChoreInterval) : limit;
  }

  std::optional<MemoryKey> register_memory(std::span<std::byte> region) override {
    return sender_.lender().register_memory(region);
  }

  void unregister_memory(std::span<std::byte> region, MemoryKey /*key*/) override {
    sender_.lender().unregister_memory(region);
  }

  // Other endpoints may share the port, so it cannot be stopped.
  void quiesce() override {
    const auto end = std::chrono::steady_clock::now() + 1s;
    while (sender_.lender().reap() && std::chrono::steady_clock::now() < end) {
      if (const Gate::Pass pass(station_.seat); pass) sender_.push_out_loans();
      std::this_thread::sleep_for(20us);
    }
    sender_.lender().abandon();
  }

  std::vector<Fact> facts() const override;

  TransportCounters counters() const override {
    device_overruns_ += network_.take_overruns();
    return {.receive_overruns = device_overruns_ + station_.inbox.overruns(),
            .receive_errors = receiver_.errors(),
            .send_drops = sender_.drops(),
            .zero_copy_sends = sender_.zero_copy_sends()};
  }

 private:
  static constexpr Duration kChoreInterval = 1ms;

  [[gnu::noinline]] void do_chores(Time now);
  void check_link();
  /// Returns whether there were any. It needs a pass.
  bool report_departures();

  std::unique_ptr<Membership> membership_;
  Network& network_;
  Station& station_;
  Time next_chores_ = Time::min();
  Time last_sent_{};
  Time last_received_{};
  Sleeper sleeper_;
  SpareFrames spares_;
  Receiver receiver_;
  Sender sender_;

  const Sender::Choices choices_;
  const std::string device_;
  const Subnet subnet_;
  TransportInfo info_;
  net::Resolver resolver_{net::Family::kIpv4};
  Time last_link_check_{};
  absl::Status link_;
  std::uint64_t reported_departures_ = 0;
  mutable std::uint64_t device_overruns_ = 0;
};

void DpdkTransport::do_chores(Time now) {
  constexpr Duration kIdleBeforeFillers = 10ms;
  // Asking can take a driver milliseconds, and a link that delivers frames is up.
  constexpr Duration kSilenceBeforeLinkCheck = 250ms;
  next_chores_ = now + kChoreInterval;
  report_departures();
  // The endpoint may have moved to another thread, which works meanwhile without a cache of frames.
  ensure_thread_registered();
  if (sender_.lender().reap() && now - last_sent_ > kIdleBeforeFillers) sender_.push_out_loans();
  if (now - std::max(last_received_, last_link_check_) < kSilenceBeforeLinkCheck) return;
  last_link_check_ = now;
  check_link();
}

bool DpdkTransport::report_departures() {
  const std::uint64_t departures = network_.switchboard().unplugged_links();
  if (std::exchange(reported_departures_, departures) == departures) return false;
  report_departure();
  return true;
}

void DpdkTransport::check_link() {
  const std::optional<absl::Status> link = network_.check_link();
  if (!link) return;
  if (link_.ok() && !link->ok()) report_fault(*link);
  link_ = *link;
  sender_.set_link_down(!link_.ok());
}

std::vector<Fact> DpdkTransport::facts() const {
  const Abilities& abilities = network_.abilities();
  const bool has_own_queue = station_.queue != kSharedQueue;
  const BodyAccess access = sender_.lender().access();
  const auto text = [](std::string_view value) { return Value(std::string(value)); };
  std::vector<Fact> facts = {
      {"device", device_},
      {"driver", abilities.driver},
      {"mac", format_mac(abilities.mac)},
      {"mtu", static_cast<std::int64_t>(choices_.max_datagram_bytes + kIpAndUdpBytes)},
      {"queue", std::int64_t{station_.queue}},
      {"steering", text(has_own_queue ? "rte_flow" : "software")},
      {"isolated", abilities.isolated},
      {"checksum", text(kChecksumNames.at(static_cast<std::size_t>(choices_.checksum)))},
      {"zero_copy", text(access == BodyAccess::kDma          ? "dma"
                         : access == BodyAccess::kDuringSend ? "driver_copies"
                                                             : "off")},
      {"sleep", text(sleeper_.has_interrupts() ? "rx_interrupt" : "back_off")}};
  if (sleeper_.has_interrupts())
    facts.push_back({"rx_interrupt_seen", sleeper_.has_seen_interrupt()});
  if (!has_own_queue) {
    facts.push_back({"steering_reason", abilities.why_no_flows.empty()
                                            ? "no queue or rule was left; see dpdk_queues"
                                            : abilities.why_no_flows});
  }
  if (abilities.has_wire) {
    facts.push_back({"tx_offloads", describe_tx_offloads(abilities.tx_offloads)});
  }
  if (access != BodyAccess::kNone) {
    facts.push_back({"zero_copy_bytes", static_cast<std::int64_t>(choices_.zero_copy_bytes)});
  }
  std::ranges::copy(abilities.facts, std::back_inserter(facts));
  std::ranges::copy(eal_facts(), std::back_inserter(facts));
  return facts;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> open_transport(std::string_view address,
                                                          Settings& settings,
                                                          std::span<const PciDevice> pci_devices) {
  if (is_forked_from_eal()) {
    return absl::FailedPreconditionError(
        "dpdk cannot be used in the child of a process that has used it; fork first, or exec");
  }
  const absl::StatusOr<Config> config = Config::read(address, settings, pci_devices);
  if (!config.ok()) return config.status();
  absl::StatusOr<std::unique_ptr<Membership>> membership = Membership::join(*config);
  if (!membership.ok()) return membership.status();

  const Abilities& abilities = (*membership)->network().abilities();
  const absl::StatusOr<Checksum> checksum = choose_checksum(abilities, settings);
  if (!checksum.ok()) return checksum.status();
  settings.flag(setting::kIsolate, abilities.isolated);
  const std::int64_t mtu =
      settings.integer(kMtuSetting, std::min(abilities.mtu, config->mtu_or_default()));
  const Sender::Choices choices{
      .max_datagram_bytes = static_cast<std::size_t>(mtu) - kIpAndUdpBytes,
      .checksum = *checksum,
      .zero_copy_bytes = static_cast<std::size_t>(settings.integer(setting::kZeroCopyBytes))};
  auto transport = std::make_unique<DpdkTransport>(
      *std::move(membership), *config, choices,
      std::chrono::microseconds(settings.integer(setting::kMaxSleepUs)));
  if (transport->wait_fd() >= 0) return transport;
  return absl::ResourceExhaustedError("dpdk is out of file descriptors; raise `ulimit -n`");
}

}  // namespace rpc::dpdk
