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
  /// Where to listen: `[transport://]host:port`. With port 0, a free port is chosen. Unset, the
  /// endpoint accepts no sessions until its `address()` is asked for. A scheme wins over
  /// `transport`.
  std::optional<std::string> address = {};
  /// The transport for an address with no scheme. Unset, it is the build's `RPC_TRANSPORT`.
  std::optional<std::string> transport = {};
  /// The device, in the transport's own terms.
  std::optional<std::string> device = {};
  /// The congestion controller of each session that does not choose its own.
  std::optional<std::string> cc = {};
  /// How `run()` waits when idle: "spin", "epoll" or "poll".
  std::optional<std::string> wait = {};
  /// The largest request or response, at most 1 GiB.
  std::optional<std::int64_t> max_message_bytes = {};
  /// The silence after which a peer that owes an answer counts as dead.
  std::optional<std::int64_t> peer_timeout_ms = {};
  /// The number of threads that run `serve_on_workers` handlers.
  std::optional<std::int64_t> workers = {};

  /// "auto", "none", "psk" or "certificate". With "auto", an endpoint uses the credentials below,
  /// and if it has none it talks only to its own host. See docs/security.md.
  std::optional<std::string> security = {};
  /// A secret that a cluster shares.
  std::optional<std::string> key_file = {};
  /// Mutual X.509, in PEM files.
  std::optional<std::string> certificate_file = {};
  std::optional<std::string> private_key_file = {};
  std::optional<std::string> ca_file = {};

  /// Any other setting, by name: `{{"packing", "off"}, {"mtu", "9000"}}`. A field above wins
  /// over the same name here.
  SettingTexts settings = {};
  /// The application's own controllers, which `cc` can then name. One with the name of a built-in
  /// controller replaces it.
  std::vector<CongestionAlgorithm> congestion_algorithms = {};
  /// False ignores `LIBRPC_*`, for a library that must not share its host program's settings.
  bool read_environment = true;

  /// They see each call that the endpoint makes, and each request that it serves.
  std::vector<ClientInterceptor> client_interceptors = {};
  std::vector<ServerInterceptor> server_interceptors = {};
};

}  // namespace rpc
