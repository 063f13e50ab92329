#include "transports/dpdk/transport.h"

#include <algorithm>
#include <thread>

#include "lib/base/text.h"
#include "lib/net/resolver.h"
#include "transports/dpdk/eal.h"
#include "transports/dpdk/idle_waiter.h"
#include "transports/dpdk/receiver.h"
#include "transports/dpdk/sender.h"

namespace rpc::dpdk {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::string_view, 3> kChecksumNames = {"none", "software", "offload"};

absl::StatusOr<Checksum> choose_checksum(const NetworkProperties& properties, Settings& settings) {
  const bool offloads = (properties.tx_offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM) != 0;
  const std::string name = settings.text(setting::kChecksum, offloads              ? "offload"
                                                             : properties.has_wire ? "software"
                                                                                   : "none");
  const auto checksum =
      static_cast<Checksum>(std::ranges::find(kChecksumNames, name) - kChecksumNames.begin());
  if (checksum != Checksum::kOffload || offloads) return checksum;
  // An earlier endpoint started the port without the offload.
  if (properties.can_offload_checksums) return Checksum::kSoftware;
  return absl::InvalidArgumentError(detail::concat("dpdk_checksum is offload, which ",
                                                   properties.driver, " cannot do; use software"));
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
                const Sender::Params& params, Duration max_sleep)
      : membership_(std::move(membership)),
        network_(membership_->network()),
        endpoint_(membership_->endpoint()),
        waiter_(*membership_, config.rx_interrupts, max_sleep),
        mbuf_cache_(network_.pool()),
        receiver_(*membership_, mbuf_cache_, params.checksum != Checksum::kNone),
        sender_(*membership_, mbuf_cache_, params),
        params_(params),
        device_(config.device.name()),
        subnet_(config.subnet) {
    constexpr std::uint32_t kPreambleAndGapBytes = 20;
    info_ = {.name = "dpdk",
             .address = to_string(endpoint_.address),
             .max_datagram_bytes = static_cast<std::uint32_t>(params.max_datagram_bytes),
             .wire_overhead_bytes = sizeof(FrameHeader) + RTE_ETHER_CRC_LEN + kPreambleAndGapBytes,
             .rx_capacity_packets = network_.properties().rx_capacity_frames,
             .tx_batch_packets = kBurst,
             .link_gbps = network_.properties().link_gbps,
             .has_ecn = true,
             .survives_fork = false,
             .datagram_offset = sizeof(FrameHeader)};
  }

  ~DpdkTransport() override { waiter_.disarm(); }

  const TransportInfo& info() const override { return info_; }

  [[gnu::flatten]] std::size_t send(std::span<const TxPacket> packets, Time now) override {
    last_sent_ = now;
    const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader);
    return guard ? sender_.send(packets, now) : 0;
  }

  [[gnu::flatten]] Burst receive(Time now) override {
    receiver_.release();
    waiter_.disarm();
    sender_.zero_copy().reap();
    const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader);
    if (!guard) [[unlikely]]
      return {.packets = {}, .drained = false};
    const bool housekeeping_due = now >= next_housekeeping_;
    if (housekeeping_due) [[unlikely]]
      do_housekeeping(now);
    const bool drained = receiver_.receive(housekeeping_due, now);
    if (!receiver_.packets().empty()) last_received_ = now;
    // Built in place, since copying a fresh Burst stalls the CPU for as long as an empty poll
    // takes.
    return {receiver_.packets(), drained};
  }

  Route route_of(const RxPacket& packet) override {
    return Route::from(Receiver::return_path(packet));
  }

  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now) override {
    return resolver_.look_up(address, now);
  }

  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override {
    const auto resolved = resolver_.resolve(address, now);
    if (!resolved.ok()) return resolved.status();
    const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader);
    if (!resolved->has_value() || !guard) return std::nullopt;
    const Address peer{(*resolved)->ipv4().s_addr, rte_cpu_to_be_16((*resolved)->port)};
    if (const std::optional<Path> near = network_.find_local_endpoint(peer))
      return Route::from(*near);
    // Report a link that is down, or connecting would time out and blame the peer.
    if (!link_.ok()) check_link();
    if (!link_.ok()) return link_;
    // A reply to the lookup is expected, so the endpoint should not sleep long.
    last_sent_ = now;
    const absl::StatusOr<std::optional<Path>> path = network_.find(endpoint_, peer, subnet_);
    if (!path.ok()) return path.status();
    return path->has_value() ? std::optional(Route::from(**path)) : std::nullopt;
  }

  std::string describe(const Route& route) const override {
    const auto path = route.as<Path>();
    return to_string({path.ip, path.port});
  }

  bool is_on_this_host(const Route& route, Time /*now*/) override {
    return route.as<Path>().link == VirtualSwitch::kLoopback || network_.ends_on_this_host();
  }

  // A link to a process of this host is removed only when that process has closed it.
  Presence presence_of(const Route& route, Time /*now*/) override {
    const LinkId link = route.as<Path>().link;
    if (link == VirtualSwitch::kLoopback || !network_.ends_on_this_host())
      return Presence::kUnknown;
    const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader);
    if (guard) {
      return network_.vswitch().link(link) != nullptr ? Presence::kPresent : Presence::kGone;
    }
    // A writer has the lock, so report a departure later, which makes the endpoint ask again.
    reported_departures_ = 0;
    return Presence::kPresent;
  }

  int wait_fd() const override { return waiter_.fd(); }

  Duration prepare_to_wait(Time now) override {
    receiver_.release();
    const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader);
    // Sleep rather than spin, since the thread with the write lock may need this CPU.
    if (!guard) return 20us;
    if (report_departures()) return Duration::zero();
    const Duration limit = waiter_.arm(now - std::max(last_sent_, last_received_));
    if (limit == Duration::zero()) return limit;
    receiver_.poll_into_backlog();
    if (!endpoint_.backlog.empty()) return Duration::zero();
    // Bodies are not released here but in the next pass of the loop, since `run_until` may be
    // waiting for one, and checks its condition only after a pass.
    return sender_.zero_copy().has_in_flight() ? std::min(limit, kHousekeepingInterval) : limit;
  }

  std::optional<MemoryKey> register_memory(std::span<std::byte> region) override {
    return sender_.zero_copy().register_memory(region);
  }

  void unregister_memory(std::span<std::byte> region, MemoryKey /*key*/) override {
    sender_.zero_copy().unregister_memory(region);
  }

  // Other endpoints may share the port, so it cannot be stopped.
  void quiesce() override {
    const auto end = std::chrono::steady_clock::now() + 1s;
    while (sender_.zero_copy().reap() && std::chrono::steady_clock::now() < end) {
      if (const AsymmetricRwLock::ReadGuard guard(endpoint_.lock_reader); guard)
        sender_.flush_zero_copy();
      std::this_thread::sleep_for(20us);
    }
    sender_.zero_copy().release_all();
  }

  std::vector<Fact> facts() const override;

  TransportCounters counters() const override {
    device_overruns_ += network_.take_overruns();
    return {.receive_overruns = device_overruns_ + endpoint_.backlog.overruns(),
            .receive_errors = receiver_.errors(),
            .send_drops = sender_.drops(),
            .zero_copy_sends = sender_.zero_copy_sends()};
  }

 private:
  static constexpr Duration kHousekeepingInterval = 1ms;

  [[gnu::noinline]] void do_housekeeping(Time now);
  void check_link();
  /// Returns whether any link was removed since the last call. Needs the read lock.
  bool report_departures();

  std::unique_ptr<Membership> membership_;
  Network& network_;
  LocalEndpoint& endpoint_;
  Time next_housekeeping_ = Time::min();
  Time last_sent_{};
  Time last_received_{};
  IdleWaiter waiter_;
  MbufCache mbuf_cache_;
  Receiver receiver_;
  Sender sender_;

  const Sender::Params params_;
  const std::string device_;
  const Subnet subnet_;
  TransportInfo info_;
  net::Resolver resolver_{net::Family::kIpv4};
  Time last_link_check_{};
  absl::Status link_;
  std::uint64_t reported_departures_ = 0;
  mutable std::uint64_t device_overruns_ = 0;
};

void DpdkTransport::do_housekeeping(Time now) {
  constexpr Duration kIdleBeforeFillers = 10ms;
  // A link query can take a PMD milliseconds, and is needless while frames arrive.
  constexpr Duration kSilenceBeforeLinkCheck = 250ms;
  next_housekeeping_ = now + kHousekeepingInterval;
  report_departures();
  // The endpoint may have moved to another thread, which has no mempool cache until it registers.
  ensure_thread_registered();
  if (sender_.zero_copy().reap() && now - last_sent_ > kIdleBeforeFillers)
    sender_.flush_zero_copy();
  if (now - std::max(last_received_, last_link_check_) < kSilenceBeforeLinkCheck) return;
  last_link_check_ = now;
  check_link();
}

bool DpdkTransport::report_departures() {
  const std::uint64_t departures = network_.vswitch().removed_links();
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
  const NetworkProperties& properties = network_.properties();
  const bool has_own_queue = endpoint_.queue != kSharedQueue;
  const BodyAccess access = sender_.zero_copy().access();
  const auto text = [](std::string_view value) { return Value(std::string(value)); };
  std::vector<Fact> facts = {
      {"device", device_},
      {"driver", properties.driver},
      {"mac", format_mac(properties.mac)},
      {"mtu", static_cast<std::int64_t>(params_.max_datagram_bytes + kIpAndUdpBytes)},
      {"queue", std::int64_t{endpoint_.queue}},
      {"steering", text(has_own_queue ? "rte_flow" : "software")},
      {"isolated", properties.isolated},
      {"checksum", text(kChecksumNames.at(static_cast<std::size_t>(params_.checksum)))},
      {"zero_copy", text(access == BodyAccess::kDma          ? "dma"
                         : access == BodyAccess::kDuringSend ? "driver_copies"
                                                             : "off")},
      {"sleep", text(waiter_.has_interrupts() ? "rx_interrupt" : "back_off")}};
  if (waiter_.has_interrupts())
    facts.push_back({"rx_interrupt_seen", waiter_.has_seen_interrupt()});
  if (!has_own_queue) {
    facts.push_back({"steering_reason", properties.why_no_flows.empty()
                                            ? "no queue or rule was left; see dpdk_queues"
                                            : properties.why_no_flows});
  }
  if (properties.has_wire) {
    facts.push_back({"tx_offloads", describe_tx_offloads(properties.tx_offloads)});
  }
  if (access != BodyAccess::kNone) {
    facts.push_back({"zero_copy_bytes", static_cast<std::int64_t>(params_.zero_copy_bytes)});
  }
  std::ranges::copy(properties.facts, std::back_inserter(facts));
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

  const NetworkProperties& properties = (*membership)->network().properties();
  const absl::StatusOr<Checksum> checksum = choose_checksum(properties, settings);
  if (!checksum.ok()) return checksum.status();
  settings.flag(setting::kIsolate, properties.isolated);
  const std::int64_t mtu =
      settings.integer(kMtuSetting, std::min(properties.mtu, config->mtu_or_default()));
  const Sender::Params params{
      .max_datagram_bytes = static_cast<std::size_t>(mtu) - kIpAndUdpBytes,
      .checksum = *checksum,
      .zero_copy_bytes = static_cast<std::size_t>(settings.integer(setting::kZeroCopyBytes))};
  auto transport = std::make_unique<DpdkTransport>(
      *std::move(membership), *config, params,
      std::chrono::microseconds(settings.integer(setting::kMaxSleepUs)));
  if (transport->wait_fd() >= 0) return transport;
  return absl::ResourceExhaustedError("dpdk is out of file descriptors; raise `ulimit -n`");
}

}  // namespace rpc::dpdk
