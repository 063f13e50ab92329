// What a program can set when it creates an endpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "librpc/congestion.h"
#include "librpc/interceptor.h"
#include "librpc/settings.h"

namespace rpc {

/// Write it with designated initializers: later releases append fields. A setting left unset is
/// read from `LIBRPC_<NAME>`, and otherwise has the default that docs/options.md lists.
struct Options {
  /// Where to listen: `[transport://]host:port`. With port 0, a free port is chosen. If unset, the
  /// endpoint accepts no sessions until `Endpoint::address()` is called. A scheme overrides
  /// `transport`.
  std::optional<std::string> address = {};
  /// The transport for an address with no scheme. Unset, it is the build's `RPC_TRANSPORT`.
  std::optional<std::string> transport = {};
  /// The device to use: an interface, a verbs device, a PCI address or a DPDK vdev string,
  /// depending on the transport.
  std::optional<std::string> device = {};
  /// The congestion controller of each session that does not choose its own.
  std::optional<std::string> cc = {};
  /// How `run()` waits when idle: "spin", "epoll" or "poll".
  std::optional<std::string> wait = {};
  /// The largest request or response, at most 1 GiB.
  std::optional<std::int64_t> max_message_bytes = {};
  /// How long a peer may leave packets unacknowledged, while calls are in progress, before it is
  /// considered dead.
  std::optional<std::int64_t> peer_timeout_ms = {};
  /// The number of threads that run `serve_on_workers` handlers.
  std::optional<std::int64_t> workers = {};

  /// "auto", "none", "psk" or "certificate". With "auto", an endpoint uses the credentials below,
  /// and if it has none it talks only to its own host. See docs/security.md.
  std::optional<std::string> security = {};
  /// A file with a pre-shared key, which the whole cluster uses.
  std::optional<std::string> key_file = {};
  /// The PEM files for mutual X.509 authentication.
  std::optional<std::string> certificate_file = {};
  std::optional<std::string> private_key_file = {};
  std::optional<std::string> ca_file = {};

  /// Any other setting, by name: `{{"packing", "off"}, {"mtu", "9000"}}`. A field above overrides
  /// an entry of the same name here.
  SettingTexts settings = {};
  /// The application's own congestion controllers, which `cc` can then name. A controller with the
  /// name of a built-in one replaces it.
  std::vector<CongestionAlgorithm> congestion_algorithms = {};
  /// False ignores `LIBRPC_*`, for a library that must not share its host program's settings.
  bool read_environment = true;

  /// Client interceptors see each call that the endpoint makes, and server interceptors each
  /// request that it serves.
  std::vector<ClientInterceptor> client_interceptors = {};
  std::vector<ServerInterceptor> server_interceptors = {};
};

}  // namespace rpc
