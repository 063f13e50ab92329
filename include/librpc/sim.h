// A simulated network with a simulated clock, on which real endpoints run. The same seed and the
// same program give the same run. docs/simulator.md describes the model. Later releases append
// fields to the options and statistics.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "librpc/endpoint.h"
#include "librpc/histogram.h"
#include "librpc/options.h"
#include "librpc/server.h"
#include "librpc/types.h"

namespace rpc::sim {

enum class Topology : std::uint8_t {
  kStar,      ///< Every host is attached to one switch.
  kDumbbell,  ///< Two switches, joined by one link.
};

enum class Side : std::uint8_t { kLeft, kRight };

/// A switch marks a departing packet according to the bytes queued behind it: never up to
/// `min_bytes`, always above `max_bytes`, and in between with a probability that rises to
/// `max_probability`.
struct EcnThresholds {
  std::size_t min_bytes = 5'000;
  std::size_t max_bytes = 200'000;
  double max_probability = 0.01;
};

/// Random faults. Each plain number is a probability, from 0 to 1, for each packet.
struct Faults {
  double loss = 0;
  /// Starts a burst of losses, which drops the sender's next `burst_packets` packets on average.
  double burst_loss = 0;
  std::uint32_t burst_packets = 16;
  /// Delivers a second copy, up to `max_delay` later.
  double duplication = 0;
  /// Delays a packet by up to `max_delay`, so that later packets overtake it.
  double reordering = 0;
  /// Makes the NIC read a zero-copy body up to `max_delay` after the packet was due to be sent.
  double late_read = 0;
  Duration max_delay = std::chrono::microseconds(20);
  /// The probability that a `Transport::send` accepts only some of its packets, or none.
  double partial_send = 0;
};

struct NetworkOptions {
  std::uint64_t seed = 1;
  double link_gbps = 25;
  /// The round-trip propagation delay. Serialization and time in the hosts are added to it.
  Duration base_rtt = std::chrono::microseconds(6);
  /// The largest IP packet. A datagram is 28 bytes smaller.
  std::uint32_t mtu = 1500;
  /// What each switch can hold, shared by its ports.
  std::size_t switch_buffer_bytes = 12'000'000;
  Topology topology = Topology::kStar;
  /// The speed of a dumbbell's middle link. Unset, it is `link_gbps`.
  std::optional<double> bottleneck_gbps = {};
  EcnThresholds ecn = {};
  Faults faults = {};
};

struct HostOptions {
  /// The host's side of a dumbbell. If unset, hosts 0, 2, 4... are on the left, and 1, 3, 5... on
  /// the right.
  std::optional<Side> side = {};
  /// If unset, the link speed and the MTU are the network's. A host's `mtu` may not exceed the
  /// network's.
  std::optional<double> link_gbps = {};
  std::optional<std::uint32_t> mtu = {};
  std::uint32_t rx_ring_packets = 4096;
  std::uint32_t tx_queue_packets = 128;
  /// The processor time of one `poll()`, and of each packet sent or received.
  Duration poll_cost = std::chrono::nanoseconds(100);
  Duration packet_cost = std::chrono::nanoseconds(25);
  bool has_ecn = true;
  bool has_rx_timestamps = true;
};

/// One output port of a switch, since the start or `Network::reset_stats()`.
struct PortStats {
  std::uint64_t packets = 0;
  /// On the wire, with 66 bytes of headers and framing for each packet.
  std::uint64_t bytes = 0;
  std::uint64_t dropped_packets = 0;
  std::uint64_t marked_packets = 0;
  std::size_t max_queued_bytes = 0;
  /// The fraction of the time that it was sending.
  double utilization = 0;
  Histogram queueing_delay;
};

/// Packets in the whole network, since the start or `Network::reset_stats()`.
struct NetworkStats {
  std::uint64_t sent_packets = 0;
  std::uint64_t delivered_packets = 0;
  std::uint64_t duplicated_packets = 0;
  std::uint64_t reordered_packets = 0;
  std::uint64_t marked_packets = 0;
  /// Dropped by `Faults::loss` and `Faults::burst_loss`.
  std::uint64_t lost_packets = 0;
  /// Dropped by a partition or the filter, or because nothing is running on the destination host.
  std::uint64_t blocked_packets = 0;
  std::uint64_t switch_drops = 0;
  std::uint64_t rx_ring_drops = 0;
};

/// A machine with one NIC, which runs an endpoint or a server. Its network owns it. Do not derive
/// from it: later releases add methods.
class LIBRPC_API Host {
 public:
  virtual ~Host() = default;

  /// Returns the address to pass to `Endpoint::connect`. It stays the same across restarts.
  virtual const std::string& address() const = 0;

  /// Creates the host's endpoint, which the network polls whenever it has work. The endpoint lives
  /// until `stop()`, `crash()` or the network's destruction. Calling this again after `stop()` or
  /// `crash()` simulates a restart.
  virtual absl::StatusOr<Endpoint*> start(const Options& options = {}) = 0;

  /// Null unless started.
  virtual Endpoint* endpoint() = 0;

  /// Destroys the endpoint or the server, which notifies its peers. Its workers run to completion,
  /// with no simulated time passing. It must not be called from the host's own callbacks or
  /// blocking methods, nor from a worker.
  virtual void stop() = 0;

  /// Destroys the endpoint or the server like `stop()`, but sends no more packets, so the peers are
  /// not notified.
  virtual void crash() = 0;

  /// Opens the NIC with no endpoint on it, for a program that includes librpc/transport.h. Fails
  /// if the NIC is in use. Destroy the transport before the network.
  virtual absl::StatusOr<std::unique_ptr<Transport>> open_transport() = 0;

  /// Deschedules the host's polling threads for `time`: their clocks jump ahead, and they are not
  /// polled until the network's clock catches up. The NIC and the workers keep running. Inside one
  /// of the host's handlers, it stalls only the thread or worker that runs that handler.
  virtual void stall(ClampedDuration time) = 0;

  /// While `refuse` is set, the transport's `send` accepts no packets.
  virtual void refuse_sends(bool refuse) = 0;

  /// Has the transport report a device error.
  virtual void fail_device(const absl::Status& fault) = 0;

  /// The switch port that leads to this host.
  virtual PortStats downlink_stats() const = 0;

  /// Creates a server in place of an endpoint. The host owns it until `stop()`, `crash()` or the
  /// network's destruction. Give it handlers and call its `start()`. It listens only on
  /// `address()`, and ignores the options about CPUs.
  virtual absl::StatusOr<Server*> start_server(const ServerOptions& options = {}) = 0;

  /// Null unless `start_server` made one.
  virtual Server* server() = 0;

  /// Passes each transport that the host opens from now on to `wrap`, and uses the result in its
  /// place. That lets a test add to what a transport can do, such as direct transfers.
  using Wrapper = absl::AnyInvocable<std::unique_ptr<Transport>(std::unique_ptr<Transport>)>;
  virtual void wrap_transports(Wrapper wrap) = 0;
};

/// A datagram as it leaves its sender's NIC. `data` is valid only while the filter runs.
struct Datagram {
  Host& from;
  Host& to;
  Bytes data;
  /// The ports distinguish the threads of a server.
  std::uint16_t from_port = 0;
  std::uint16_t to_port = 0;
};

/// One thread uses a network and all of its endpoints. Time passes only in the `run` methods here,
/// and in the blocking methods of an endpoint or a server (`run*`, `wait`, `shutdown`,
/// `call_and_wait`), which run the rest of the network while they wait. Workers have their own
/// threads, but run only while the network's thread waits. A value out of range throws
/// `UsageError`.
class LIBRPC_API Network {
 public:
  explicit Network(const NetworkOptions& options = {});
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  /// Crashes every host. The callbacks of pending calls run here, so anything that they use must
  /// outlive the network.
  ~Network();

  /// The host lasts as long as the network. It runs nothing until `Host::start`.
  Host& add_host(const HostOptions& options = {});

  Time now() const;

  void run_for(ClampedDuration time);

  /// Runs until `done` returns true, for at most `limit`, and returns its last result. `done` is
  /// called after every event, so keep it cheap.
  bool run_until(absl::FunctionRef<bool()> done, ClampedDuration limit = Duration::max());

  /// Runs `action` after `delay`, outside any endpoint's `poll()`.
  void schedule(ClampedDuration delay, absl::AnyInvocable<void()> action);

  void set_faults(const Faults& faults);

  /// Drops everything that `from` sends to `to`, until `heal`. The other direction still works.
  void partition(const Host& from, const Host& to);
  void heal(const Host& from, const Host& to);

  /// Calls `filter` for each datagram that is sent, and drops the datagram if it returns false. The
  /// filter may call `inject` and `schedule`, but must not run the network or replace itself. Null
  /// removes it.
  void set_filter(absl::AnyInvocable<bool(const Datagram&)> filter);

  /// Puts `data` in the receive ring of `to` at once, as if `from` had sent it.
  void inject(const Host& from, Host& to, Bytes data);

  NetworkStats stats() const;

  /// The middle link of a dumbbell, in the direction that leaves `from`.
  PortStats bottleneck_stats(Side from) const;

  /// Zeroes the statistics of the network and of every port, as after a warm-up.
  void reset_stats();

 private:
  struct World;

  std::unique_ptr<World> world_;
};

}  // namespace rpc::sim
