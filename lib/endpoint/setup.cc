#include "lib/endpoint/setup.h"

#include <absl/strings/str_join.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <string>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/security_setup.h"
#include "lib/settings/core_settings.h"

namespace rpc::detail {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

template <typename Range>
std::string names_of(const Range& range) {
  return absl::StrJoin(range, ", ", [](std::string* out, const auto& item) { *out += item.name; });
}

absl::StatusOr<Settings> load_settings(const Options& options) {
  SettingTexts given = options.settings;
  const auto give = [&given](const SettingSpec& spec, const auto& value) {
    if (value) given[std::string(spec.name)] = concat(*value);
  };
  give(setting::kAddress, options.address);
  give(setting::kTransport, options.transport);
  give(kDeviceSetting, options.device);
  give(setting::kCc, options.cc);
  give(kWaitSetting, options.wait);
  give(setting::kMaxMessageBytes, options.max_message_bytes);
  give(setting::kPeerTimeoutMs, options.peer_timeout_ms);
  give(setting::kWorkers, options.workers);
  give(setting::kSecurity, options.security);
  give(setting::kKeyFile, options.key_file);
  give(setting::kCertificateFile, options.certificate_file);
  give(setting::kPrivateKeyFile, options.private_key_file);
  give(setting::kCaFile, options.ca_file);

  std::vector<SettingSpec> specs = setting_specs();
  for (const CongestionAlgorithm& algorithm : options.congestion_algorithms) {
    if (!algorithm.prepare) {
      return absl::InvalidArgumentError(
          concat("the congestion algorithm '", algorithm.name, "' has no prepare function"));
    }
    specs.insert(specs.end(), algorithm.settings.begin(), algorithm.settings.end());
  }
  return Settings::load(specs, given, options.read_environment);
}

absl::StatusOr<std::unique_ptr<Transport>> open_transport(Settings& settings) {
  const std::string address = settings.text(setting::kAddress);
  const SplitAddress split(address);
  const std::string name = split.scheme.empty()
                               ? settings.text(setting::kTransport, default_transport())
                               : std::string(split.scheme);
  const auto drivers = transport_drivers();
  const auto driver = std::ranges::find(drivers, name, &TransportDriver::name);
  if (driver != drivers.end()) return driver->open(split.rest, settings);
  return absl::InvalidArgumentError(
      name == "sim"
          ? "endpoints on the sim transport are made by the simulator: see librpc/sim.h"
          : concat("there is no transport named '", name, "'; this build has ", names_of(drivers)));
}

wire::Limits choose_limits(Settings& settings, const TransportInfo& info) {
  const std::int64_t datagram = std::min(info.max_datagram_bytes, wire::kMaxDatagramBytes);
  // The window is large enough to keep the link busy during a grant's slow round trip, and small
  // enough to keep queues short. Without a physical link, the data in flight should fit in the
  // CPU's cache.
  constexpr double kWindowNs = 80'000;
  constexpr std::int64_t kMinWindow = 256 << 10;
  constexpr std::int64_t kLinklessWindow = 2 << 20;
  const std::int64_t wanted =
      info.link_gbps > 0
          ? std::max(kMinWindow, static_cast<std::int64_t>(info.link_gbps / 8 * kWindowNs))
          : kLinklessWindow;
  const std::int64_t capacity = std::max<std::int64_t>(info.rx_capacity_packets, 8);
  const std::int64_t window =
      settings.integer(setting::kReceiveWindowBytes, std::min(wanted, capacity / 2 * datagram));
  const std::int64_t window_packets = std::max(capacity * 3 / 4, window / datagram + 1);
  return {.window_bytes = static_cast<std::uint32_t>(window),
          .window_packets =
              static_cast<std::uint16_t>(std::min<std::int64_t>(window_packets, kMaxWindowPackets)),
          .max_datagram_bytes = static_cast<std::uint16_t>(datagram)};
}

std::size_t count(Settings& settings, const SettingSpec& spec, std::int64_t automatic = 0) {
  return static_cast<std::size_t>(settings.integer(spec, automatic));
}

LinkConfig make_link_config(Settings& settings, const TransportInfo& info) {
  const wire::Limits limits = choose_limits(settings, info);
  const milliseconds peer_timeout(settings.integer(setting::kPeerTimeoutMs));
  const auto busy_probe_interval =
      std::min<Duration>(Duration(peer_timeout) / 8, milliseconds(500));
  const std::uint32_t packing_bytes =
      std::min<std::uint32_t>(info.packing_bytes, limits.max_datagram_bytes);
  return {.limits = limits,
          .packing_bytes = settings.flag(setting::kPacking) ? packing_bytes : 0,
          .peer_timeout = peer_timeout,
          .idle_timeout =
              milliseconds(settings.integer(setting::kIdleTimeoutMs, 60 * peer_timeout.count())),
          .min_probe_timeout = microseconds(settings.integer(setting::kMinProbeTimeoutUs)),
          .busy_probe_interval = busy_probe_interval,
          .ack_delay = std::min(kMaxAckDelay, busy_probe_interval),
          .max_links = count(settings, setting::kMaxSessions),
          .max_peer_backlog_bytes = count(settings, setting::kMaxPeerBacklogBytes),
          .drop_probability = settings.real(setting::kDropProb),
          .seed = count(settings, setting::kSeed)};
}

CallConfig make_call_config(Settings& settings, const TransportInfo& info,
                            std::uint32_t window_bytes) {
  const std::int64_t message_bytes = settings.integer(setting::kMaxMessageBytes);
  return {.limits = {.max_message_bytes = static_cast<std::uint32_t>(message_bytes),
                     .unscheduled_bytes = static_cast<std::uint32_t>(
                         settings.integer(setting::kUnscheduledBytes, window_bytes / 8)),
                     .last_slot = static_cast<std::uint16_t>(settings.integer(setting::kSlots) - 1),
                     .datagram_offset = info.datagram_offset},
          .receive_window_bytes = window_bytes,
          .stall_eviction = milliseconds(settings.integer(setting::kStallEvictionMs)),
          .receive_budget_bytes = count(settings, setting::kReceiveBudgetBytes,
                                        std::max<std::int64_t>(2 * message_bytes, 256 << 20)),
          .max_pending_calls = count(settings, setting::kMaxPendingCalls),
          .max_pending_requests = count(settings, setting::kMaxPendingRequests),
          .max_inbound_slots = count(settings, setting::kMaxInboundSlots),
          .stream_window_bytes =
              static_cast<std::uint32_t>(settings.integer(setting::kStreamWindowBytes))};
}

std::int64_t numa_node_of(const Transport& transport) {
  for (const Fact& fact : transport.facts()) {
    const auto* node = std::get_if<std::int64_t>(&fact.value);
    if (fact.name == "numa_node" && node != nullptr) return std::max<std::int64_t>(*node, -1);
  }
  return -1;
}

void choose_resources(Setup& setup) {
  Settings& settings = *setup.settings;
  const auto budget = static_cast<std::int64_t>(setup.engine.call.receive_budget_bytes);
  setup.memory_limit_bytes =
      settings.integer(setting::kMemoryLimitBytes, std::max(4 * budget, std::int64_t{4} << 30));
  setup.placement = {.hugepages = settings.flag(setting::kHugepages),
                     .numa_node = static_cast<int>(
                         settings.integer(setting::kNumaNode, numa_node_of(*setup.transport)))};
  const std::string wait = settings.text(kWaitSetting);
  if (wait != "epoll") setup.wait = wait == "spin" ? WaitMode::kSpin : WaitMode::kPoll;
  setup.spin = microseconds(settings.integer(setting::kSpinUs));
  setup.workers = settings.integer(setting::kWorkers);
  setup.max_posted_tasks = settings.integer(setting::kMaxPostedTasks);
}

// Rejects limits under which some message could never be admitted, and so would wait for ever.
absl::Status check_sizes(const Setup& setup) {
  const wire::Limits& limits = setup.engine.link.limits;
  if (limits.max_datagram_bytes < wire::kMinDatagramBytes) {
    return absl::InvalidArgumentError(concat("the transport carries datagrams of ",
                                             limits.max_datagram_bytes, " bytes, but librpc needs ",
                                             wire::kMinDatagramBytes, "; raise mtu"));
  }
  const std::size_t message = setup.engine.call.limits.max_message_bytes;
  if (setup.engine.call.receive_budget_bytes < message) {
    return absl::InvalidArgumentError(
        concat("receive_budget_bytes (", setup.engine.call.receive_budget_bytes,
               ") must be at least max_message_bytes (", message, ")"));
  }
  if (setup.memory_limit_bytes < 4 * message) {
    return absl::InvalidArgumentError(concat("memory_limit_bytes (", setup.memory_limit_bytes,
                                             ") must be at least four times max_message_bytes (",
                                             message, ")"));
  }
  return absl::OkStatus();
}

absl::Status make_key_and_wake_event(Setup& setup) {
  if (const VirtualClock* simulated = setup.transport->virtual_clock()) {
    setup.engine.key = {simulated->seed(), ~simulated->seed()};
    return absl::OkStatus();
  }
  if (getentropy(setup.engine.key.data(), sizeof(setup.engine.key)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot draw the endpoint's secret key");
  }
  setup.wake_event = net::FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (setup.wake_event.get() < 0) return absl::ErrnoToStatus(errno, "cannot make an eventfd");
  return absl::OkStatus();
}

}  // namespace

SplitAddress::SplitAddress(std::string_view address) : rest(address) {
  constexpr std::string_view kSeparator = "://";
  if (const std::size_t end = address.find(kSeparator); end != std::string_view::npos) {
    scheme = address.substr(0, end);
    rest = address.substr(end + kSeparator.size());
  }
}

absl::StatusOr<const PreparedAlgorithm*> Setup::check(const SessionOptions& options) {
  if (!std::isfinite(options.rate_limit_gbps) || options.rate_limit_gbps < 0) {
    return absl::InvalidArgumentError(
        concat("rate_limit_gbps is ", options.rate_limit_gbps, ", but must be 0 or more"));
  }
  return options.cc ? algorithms.choose(*options.cc, *settings, transport->info())
                    : engine.default_algorithm;
}

absl::StatusOr<std::string_view> Setup::strip_scheme(std::string_view address) const {
  const SplitAddress split(address);
  const std::string& name = transport->info().name;
  if (split.scheme.empty() || split.scheme == name) return split.rest;
  return make_status(Cause::kSettingsMismatch,
                     concat("cannot connect to ", address, ": this endpoint's transport is ", name,
                            "; create one with .transport = \"", split.scheme, "\""));
}

std::string Setup::server_name_for(std::string_view address) const {
  return server_name.empty() ? server_name_in(address) : server_name;
}

absl::StatusOr<Setup> Setup::make(const Options& options, std::unique_ptr<Transport> transport) {
  const auto is_empty = [](const auto& function) { return !function; };
  if (std::ranges::any_of(options.client_interceptors, is_empty) ||
      std::ranges::any_of(options.server_interceptors, is_empty)) {
    return absl::InvalidArgumentError("one of the interceptors is an empty function");
  }
  absl::StatusOr<Settings> loaded = load_settings(options);
  if (!loaded.ok()) return loaded.status();
  Setup setup;
  setup.settings = std::make_unique<Settings>(*std::move(loaded));
  Settings& settings = *setup.settings;
  // An application that passes its own transport has chosen an address, so the endpoint listens.
  setup.listens =
      transport != nullptr || !SplitAddress(settings.text(setting::kAddress)).rest.empty();
  if (transport == nullptr) {
    auto opened = open_transport(settings);
    if (!opened.ok()) return opened.status();
    transport = *std::move(opened);
  }
  setup.transport = std::move(transport);
  const TransportInfo& info = setup.transport->info();
  settings.text(setting::kAddress, info.address);
  settings.text(setting::kTransport, info.name);
  setup.engine.link = make_link_config(settings, info);
  setup.engine.call = make_call_config(settings, info, setup.engine.link.limits.window_bytes);
  setup.engine.link.parameters = std::bit_cast<wire::Parameters>(setup.engine.call.limits);
  absl::StatusOr<SecurityPolicy> security = make_security_policy(settings, info);
  if (!security.ok()) return security.status();
  setup.engine.link.security = *std::move(security);
  if (setup.engine.link.security.mode == wire::Security::kCertificate) {
    setup.server_name = settings.text(setting::kServerName);
  }
  choose_resources(setup);
  setup.client_interceptors = options.client_interceptors;
  setup.server_interceptors =
      std::make_shared<std::vector<ServerInterceptor>>(options.server_interceptors);

  setup.algorithms = AlgorithmTable(options.congestion_algorithms);
  const auto algorithm = setup.algorithms.choose(settings.text(setting::kCc), settings, info);
  if (!algorithm.ok()) return algorithm.status();
  setup.engine.default_algorithm = *algorithm;

  absl::Status status = check_sizes(setup);
  if (status.ok()) status = make_key_and_wake_event(setup);
  if (!status.ok()) return status;
  return setup;
}

}  // namespace rpc::detail
