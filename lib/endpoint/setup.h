// Turns Options into the settings, transport and configuration from which an endpoint is built.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lib/call/engine.h"
#include "lib/congestion/algorithms.h"
#include "lib/endpoint/waiter.h"
#include "lib/memory/region.h"
#include "librpc/options.h"
#include "librpc/session.h"
#include "librpc/transport.h"

namespace rpc::detail {

struct Setup {
  /// If `transport` is null, opens the one that the settings name.
  static absl::StatusOr<Setup> make(const Options& options, std::unique_ptr<Transport> transport);

  /// Checks a session's options, and returns the controller that they choose.
  absl::StatusOr<const PreparedAlgorithm*> check(const SessionOptions& options);

  /// The `host:port` of a peer's address. Fails if its scheme is not this transport's.
  absl::StatusOr<std::string_view> strip_scheme(std::string_view address) const;

  /// The name that the certificate of the server at `host:port` must have, by default.
  std::string server_name_for(std::string_view address) const;

  /// On the heap so that its address is stable, since a transport may keep a reference.
  std::unique_ptr<Settings> settings;
  AlgorithmTable algorithms;
  std::unique_ptr<Transport> transport;
  Engine::Config engine;

  /// Whether it accepts sessions from the start.
  bool listens = false;
  /// The name that servers' certificates must have. If empty, each session uses the host of its
  /// address.
  std::string server_name;
  std::size_t memory_limit_bytes = 0;
  Region::Placement placement;
  WaitMode wait = WaitMode::kEpoll;
  Duration spin{};
  std::size_t workers = 0;
  std::size_t max_posted_tasks = 0;
  net::FileDescriptor wake_event;
  std::vector<ClientInterceptor> client_interceptors;
  std::shared_ptr<const std::vector<ServerInterceptor>> server_interceptors;
};

/// `[scheme://]rest`. The scheme is empty if there is none.
struct SplitAddress {
  explicit SplitAddress(std::string_view address);

  std::string_view scheme;
  std::string_view rest;
};

}  // namespace rpc::detail
