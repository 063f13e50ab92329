#include "transports/verbs/verbs_transport.h"

#include <sys/epoll.h>

#include <algorithm>
#include <thread>

#include "lib/base/log.h"
#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

constexpr Duration kMaxQuiesceWait = std::chrono::milliseconds(100);

// Whether the port still has the addresses and the key that a queue pair was made with.
bool port_still_matches(const PortChoice& choice, const Port& port) {
  const auto gid = std::ranges::find(port.gids, choice.gid.index, &GidEntry::index);
  return gid != port.gids.end() && gid->gid == choice.gid.gid &&
         gid->network == choice.gid.network && port.attributes.lid == choice.port.attributes.lid &&
         choice.pkey_index < port.pkeys.size() && port.pkeys[choice.pkey_index] == choice.pkey();
}

}  // namespace

VerbsTransport::VerbsTransport(TransportInfo info, AddressExchange exchange, PortCriteria criteria,
                               PortChoice choice, const QueuePairConfig& config,
                               const DirectConfig& direct)
    : info_(std::move(info)),
      exchange_(std::move(exchange)),
      criteria_(std::move(criteria)),
      choice_(std::move(choice)),
      config_(config),
      direct_unavailable_reason_(VerbsDirect::unavailable_reason(direct, choice_.port)),
      direct_(direct, [this] { report_progress(); }) {}

absl::StatusOr<std::unique_ptr<VerbsTransport>> VerbsTransport::open(
    TransportInfo info, AddressExchange exchange, PortCriteria criteria, PortChoice choice,
    const QueuePairConfig& config, const DirectConfig& direct) {
  std::unique_ptr<VerbsTransport> transport(new VerbsTransport(std::move(info), std::move(exchange),
                                                               std::move(criteria),
                                                               std::move(choice), config, direct));
  if (absl::Status started = transport->start(); !started.ok()) return started;
  return transport;
}

absl::Status VerbsTransport::start() {
  absl::StatusOr<std::shared_ptr<Device>> device = Device::open(choice_.port.device);
  if (!device.ok()) return device.status();
  device_ = *std::move(device);

  BufferRing& sends = config_.send_buffers;
  BufferRing& receives = config_.receive_buffers;
  ring_memory_ = detail::Region::map(config_.buffer_bytes(),
                                     {.numa_node = static_cast<int>(choice_.port.numa_node)});
  if (ring_memory_ == nullptr) return net::system_error(errno, "cannot map the packet buffers");
  ring_region_ = device_->register_memory(ring_memory_->memory());
  if (ring_region_ == nullptr) {
    return pinning_error(errno, "cannot register the packet buffers", config_.pinned_bytes());
  }
  sends.memory = ring_memory_->memory().data();
  receives.memory = sends.memory + sends.size_bytes();
  sends.lkey = receives.lkey = ring_region_->lkey;

  epoll_ = net::FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_) return net::system_error(errno, "cannot create an epoll descriptor");
  absl::Status status = watch(exchange_.fd(), Source::kExchange);
  status.Update(watch(device_->event_fd(), Source::kDevice));
  return status.ok() ? create_queue_pair() : status;
}

absl::Status VerbsTransport::create_queue_pair() {
  auto pair = QueuePair::create(device_, choice_, config_, counters_);
  if (!pair.ok()) return pair.status();
  absl::Status watched = watch((*pair)->notification_fd(), Source::kCompletions);
  if (!watched.ok()) return watched;
  pair_ = *std::move(pair);
  inline_bytes_ = pair_->inline_bytes();
  if (has_direct()) direct_.start(*device_, choice_, *pair_);
  return absl::OkStatus();
}

absl::Status VerbsTransport::watch(int fd, Source source) {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = static_cast<std::uint32_t>(source)}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return absl::OkStatus();
  return net::system_error(errno, "cannot add a descriptor to epoll");
}

std::size_t VerbsTransport::send(std::span<const TxPacket> packets, Time now) {
  if (pair_ == nullptr || !pair_->is_ok()) [[unlikely]] {
    counters_.send_drops += packets.size();
    return packets.size();
  }
  SendQueue& sends = pair_->sends();
  AddressHandles& handles = pair_->handles();
  packets = packets.first(sends.make_room(packets.size()));
  for (const TxPacket& packet : packets) {
    const auto peer = packet.route.as<Peer>();
    // The device would drop a packet that is too long, and the receiver would skip an empty one.
    const bool is_valid = peer.qp_number != 0 && packet.size() - 1 < info_.max_datagram_bytes;
    if (ibv_ah* const handle = is_valid ? handles.find(peer.host, now) : nullptr) [[likely]] {
      sends.add(packet, handle, peer.qp_number);
    } else if (!is_valid || !parked_.park(packet)) {
      ++counters_.send_drops;
    }
  }
  sends.post();
  return packets.size();
}

Transport::Burst VerbsTransport::receive(Time now) {
  if (now >= next_service_ || (pair_ != nullptr && !pair_->is_ok())) [[unlikely]] {
    // After a sleep, the packet that woke the endpoint is delivered first. `service` then runs in
    // `prepare_to_wait` or in the next pass.
    const bool is_awaited = std::exchange(has_slept_, false) && pair_ != nullptr &&
                            pair_->is_ok() && pair_->receives().has_completions();
    if (!is_awaited) service(now);
  }
  if (pair_ == nullptr) return {};
  if (pair_->sends().awaits_completion()) pair_->sends().reap();
  if (direct_.is_busy()) [[unlikely]]
    direct_.poll();
  return pair_->receives().receive();
}

Route VerbsTransport::route_of(const RxPacket& packet) {
  return Route::from(pair_->receives().sender_of(packet));
}

absl::StatusOr<std::optional<Route>> VerbsTransport::resolve(std::string_view address, Time now) {
  if (pair_ == nullptr) return failure_;
  const absl::StatusOr<std::optional<Identity>> identity = exchange_.ask(address, now);
  if (!identity.ok()) return identity.status();
  if (!identity->has_value()) return std::nullopt;
  const absl::StatusOr<Peer> peer = peer_for(pair_->identity(), **identity);
  if (!peer.ok()) return peer.status();
  if (pair_->handles().find(peer->host, now) != nullptr) return Route::from(*peer);
  if (absl::Status made = pair_->handles().status(peer->host); !made.ok()) return made;
  return std::nullopt;
}

std::string VerbsTransport::describe(const Route& route) const {
  return verbs::describe(route.as<Peer>());
}

bool VerbsTransport::is_on_this_host(const Route& route, Time /*now*/) {
  return pair_ != nullptr && is_same_port(pair_->identity(), route.as<Peer>().host);
}

Duration VerbsTransport::prepare_to_wait(Time now) {
  const bool held_bodies = pair_ != nullptr && pair_->sends().holds_bodies();
  service(now);
  has_slept_ = true;
  next_service_ = Time::min();
  if (pair_ != nullptr) {
    if (const absl::Status armed = pair_->request_notification(); !armed.ok()) {
      fail(std::string(armed.message()), now);
    }
  }
  if (has_fault()) return Duration::zero();
  if (pair_ == nullptr) return next_recovery_ == kNever ? Duration::max() : next_recovery_ - now;

  // Completions from before `request_notification` raise no event, so poll once more.
  pair_->sends().reap();
  direct_.prepare_to_wait();
  if (pair_->receives().has_completions() || !pair_->is_ok() || has_news()) return Duration::zero();
  // The application may be waiting for the memory that was just released.
  if (held_bodies && !pair_->sends().holds_bodies()) return Duration::zero();
  if (pair_->handles().is_working() || !parked_.empty()) return kServiceInterval;
  return direct_.next_sweep() == kNever ? Duration::max() : direct_.next_sweep() - now;
}

void VerbsTransport::service(Time now) {
  next_service_ = now + kServiceInterval;
  std::array<epoll_event, 3> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto source = static_cast<Source>(event.data.u32);
    if (source == Source::kExchange) {
      counters_.receive_errors += exchange_.serve(pair_ ? pair_->identity() : Identity{}, now);
    } else if (source == Source::kDevice) {
      handle_device_events(now);
    } else if (pair_ != nullptr) {
      pair_->clear_notifications();
    }
  }
  exchange_.expire(now);
  if (now >= direct_.next_sweep()) direct_.sweep(now);

  if (pair_ != nullptr) {
    SendQueue& sends = pair_->sends();
    // Even an unsignalled send gets a completion if it fails.
    sends.reap();
    pair_->handles().maintain(sends, now);
    if (!parked_.empty()) counters_.send_drops += parked_.release(pair_->handles(), sends, now);
    if (!pair_->is_ok()) fail(std::string(pair_->status().message()), now);
  }
  if (pair_ == nullptr && now >= next_recovery_) {
    next_recovery_ = now + kRecoveryInterval;
    failure_ = recover();
  }
}

void VerbsTransport::handle_device_events(Time now) {
  DeviceEvents events = device_->take_events(choice_.port.number);
  for (const std::uint32_t number : events.broken_pairs) direct_.close_pair(number);
  if (events.failure.empty() && events.port_changed && pair_ != nullptr) {
    const absl::StatusOr<Port> port = query_port(device_->context(), choice_.port.number);
    if (!port.ok() || !port_still_matches(choice_, *port)) {
      events.failure = "the port's GID, LID or P_Key changed";
    }
  }
  if (!events.failure.empty()) fail(events.failure, now);
  if (events.is_fatal) {
    next_recovery_ = kNever;
    // The descriptor of a removed device stays readable.
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, device_->event_fd(), nullptr);
  }
}

void VerbsTransport::fail(std::string_view cause, Time now) {
  failure_ = absl::UnavailableError(detail::concat(choice_.port.name(), ": ", cause));
  if (pair_ == nullptr) return;
  // Closing alone would leave the descriptor in the epoll set if a forked child holds it too.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, pair_->notification_fd(), nullptr);
  direct_.stop();
  pair_.reset();
  parked_ = {};
  // Recovery is tried at once, unless the last attempt was within `kRecoveryInterval`.
  next_recovery_ = std::max(next_recovery_, now);
  report_fault(failure_);
}

absl::Status VerbsTransport::recover() {
  const absl::StatusOr<Port> port = query_port(device_->context(), choice_.port.number);
  if (!port.ok()) return port.status();
  absl::StatusOr<PortChoice> choice = choose_on_port(*port, criteria_);
  if (!choice.ok()) return choice.status();
  // An interface that comes up has a link-local GID before it has its address.
  if (choice->gid.network != choice_.gid.network || port->active_mtu() < info_.max_datagram_bytes) {
    return absl::UnavailableError(detail::concat(
        port->name(), " no longer offers ", verbs::describe(choice_.gid.network),
        " with an MTU of ", info_.max_datagram_bytes, "; restore that, or create a new endpoint"));
  }
  choice_ = *std::move(choice);
  return create_queue_pair();
}

std::optional<MemoryKey> VerbsTransport::register_memory(std::span<std::byte> region) {
  // Write access even for memory that is only sent, so that no kernel pins the shared zero page
  // in place of one that has not been touched yet.
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | (has_direct() ? IBV_ACCESS_MW_BIND : 0);
  if (MemoryRegion registered = device_->register_memory(region, access)) {
    return reinterpret_cast<MemoryKey>(registered.release());
  }
  // Linux counts IBV_ACCESS_MW_BIND as write access, so read-only memory gets neither flag.
  if (MemoryRegion registered = errno == EFAULT ? device_->register_memory(region, 0) : nullptr) {
    const auto key = reinterpret_cast<MemoryKey>(registered.release());
    direct_.add_read_only(key);
    return key;
  }
  if (!std::exchange(has_warned_of_pinning_, true)) {
    const absl::Status cause = pinning_error(
        errno, "large sends are copied, as their memory cannot be pinned", region.size());
    detail::log(detail::LogLevel::kWarning, std::string(cause.message()));
  }
  return std::nullopt;
}

void VerbsTransport::unregister_memory(std::span<std::byte> /*region*/, MemoryKey key) {
  direct_.forget(key);
  Deregister()(region_of(key));
}

// Waits for the sends, since destroying a queue pair discards unsent ones, such as a final Close.
void VerbsTransport::quiesce() {
  direct_.stop();
  if (pair_ == nullptr) return;
  SendQueue& sends = pair_->sends();
  sends.signal_all();
  const auto deadline = std::chrono::steady_clock::now() + kMaxQuiesceWait;
  while (sends.awaits_completion() && sends.status().ok() &&
         std::chrono::steady_clock::now() < deadline) {
    sends.reap();
    std::this_thread::yield();
  }
  pair_.reset();
}

std::vector<Fact> VerbsTransport::facts() const {
  Port port = choice_.port;
  if (!choice_.gid.interface.empty()) port.interface = choice_.gid.interface;
  std::vector<Fact> facts = survey(port).facts;
  std::ranges::find(facts, "mtu", &Fact::name)->name = "active_mtu";
  const auto add = [&facts](const char* name, std::int64_t value) {
    facts.push_back({name, value});
  };
  facts.insert(facts.begin(), {"device", port.device});
  add("port", port.number);
  facts.push_back({"network", verbs::describe(choice_.gid.network)});
  facts.push_back({"gid", verbs::describe(choice_.gid.gid)});
  add("gid_index", choice_.gid.index);
  facts.push_back({"pkey", describe_key(choice_.pkey())});
  add("qp_number", pair_ != nullptr ? pair_->identity().qp_number : 0);
  facts.push_back({"thread_domain", device_->has_thread_domain()});
  facts.push_back({"extended_post", pair_ != nullptr && pair_->posts_extended()});
  facts.push_back({"extended_poll", pair_ != nullptr && pair_->polls_extended()});
  add("inline_bytes", inline_bytes_);
  add("zero_copy_bytes", config_.zero_copy_bytes);
  facts.push_back({"large_messages",
                   has_direct() ? "RDMA READ" : "datagrams, as " + direct_unavailable_reason_});
  add("reliable_pairs", static_cast<std::int64_t>(direct_.open_pairs()));
  add("signal_interval_packets", SendQueue::signal_interval(config_.send_buffers.count));
  add("repost_batch_packets", ReceiveQueue::kRepostBatch);
  add("pinned_queue_bytes", static_cast<std::int64_t>(config_.pinned_bytes()));
  facts.push_back({"queues_on_hugepages", ring_memory_->on_hugepages()});
  return facts;
}

}  // namespace rpc::verbs
