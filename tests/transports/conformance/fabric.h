// The network under test, which the environment describes:
//
//   LIBRPC_TRANSPORT     The transport, or `sim`. Unset, it is the build's default.
//   CONFORMANCE_SERVER   The server's address and transport settings, as `name=value` words:
//                        "address=10.0.0.1:31850 device=mlx5_0". By default "address=127.0.0.1:0".
//   CONFORMANCE_CLIENT   The same for the clients. All but the first use port 0.
//                        Either may have its own `transport`, as dpdk and udp can be mixed.
//   LIBRPC_<NAME>        A setting for all of them. Two ports are not one host, and so need
//                        LIBRPC_SECURITY to be `none`, or `psk`, for which a key is made here.
//
// All of them live in this process. The cases are tagged [datagram] or [call]; those tagged [many]
// put several clients on one device, and those tagged [heavy] move tens of megabytes.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>

#include "librpc/endpoint.h"
#include "librpc/server.h"
#include "librpc/transport.h"
#include "tests/support/bare_transport.h"

namespace rpc::conformance {

/// Node 0 is the server, and the others are clients.
using Node = std::size_t;
inline constexpr Node kServer = 0;
inline constexpr Node kClient = 1;
inline constexpr Node kMaxNodes = 4;

/// A node has a bare transport, an endpoint, or neither. The server keeps its address when it is
/// opened again.
class Fabric {
 public:
  virtual ~Fabric() = default;

  virtual absl::StatusOr<std::unique_ptr<Transport>> open_transport(Node node) = 0;

  /// Creates the node's endpoint, which `run_until` then polls.
  virtual Endpoint& start(Node node, Options options) = 0;
  /// Creates a server in place of the endpoint of `kServer`. It has yet to be started.
  virtual Server& make_server(std::size_t threads) = 0;
  virtual void stop(Node node) = 0;

  virtual bool is_simulated() const = 0;
  /// Whether it gives its endpoints a key.
  virtual bool has_key() const { return false; }

  /// Runs the network and its endpoints until `done` holds, for at most `limit`.
  virtual bool run_until(absl::FunctionRef<bool()> done, Duration limit) = 0;
};

std::unique_ptr<Fabric> make_fabric();

}  // namespace rpc::conformance
