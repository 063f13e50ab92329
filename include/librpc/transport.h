// The extension point for transports. A transport moves unreliable datagrams and knows nothing of
// calls. Applications do not need this header. Later releases may append fields to these structs,
// and add virtual methods that have defaults.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "librpc/msgbuf.h"
#include "librpc/settings.h"
#include "librpc/types.h"

namespace rpc {

/// A peer's address, in a transport's own format. It is a plain value that needs no release. Routes
/// are compared byte by byte, so the type stored in one must have no padding.
struct Route {
  std::array<std::byte, 32> bytes{};

  template <typename T>
  static Route from(const T& value) {
    static_assert(sizeof(T) <= sizeof(bytes) && std::has_unique_object_representations_v<T>);
    Route route;
    std::memcpy(route.bytes.data(), &value, sizeof(T));
    return route;
  }

  template <typename T>
  T as() const {
    static_assert(sizeof(T) <= sizeof(bytes) && std::is_trivially_copyable_v<T>);
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
    return value;
  }

  // GCC 12 compares an array of `std::byte` one byte at a time.
  bool operator==(const Route& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), sizeof(bytes)) == 0;
  }
};

/// What a transport returned for a region of memory that it registered.
using MemoryKey = std::uintptr_t;

/// A reference that keeps the memory of a packet's body alive and unchanged. For a zero-copy send,
/// copy the hold, and destroy the copy when the device has finished. Endpoint's thread only.
class LIBRPC_API BodyHold {
 public:
  BodyHold() = default;
  BodyHold(const BodyHold& other) : block_(other.block_), key_(other.key_) {
    if (block_ != nullptr) detail::retain(block_);
  }
  BodyHold(BodyHold&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), key_(other.key_) {}
  BodyHold& operator=(BodyHold other) noexcept {
    std::swap(block_, other.block_);
    key_ = other.key_;
    return *this;
  }
  ~BodyHold() {
    if (block_ != nullptr) detail::release(block_);
  }

  explicit operator bool() const { return block_ != nullptr; }

  /// The key of the region that holds the body, if `register_memory` gave one. Without a key the
  /// memory is still held, but the device cannot reach it.
  std::optional<MemoryKey> key() const { return block_ != nullptr ? key_ : std::nullopt; }

 private:
  friend struct detail::Access;

  detail::Block* block_ = nullptr;
  std::optional<MemoryKey> key_;
};

/// One datagram to send: `head`, then `body`. Both are valid during `send` only, unless the
/// transport copies `hold`, which it may do only when `zero_copy` is set.
struct TxPacket {
  Route route;
  Bytes head;
  /// Empty, except in the fragments of a large message.
  Bytes body;
  BodyHold hold;
  bool zero_copy = false;

  std::size_t size() const { return head.size() + body.size(); }
};

/// One received datagram.
struct RxPacket {
  /// Valid until the next `receive` or `prepare_to_wait`. It need not be aligned.
  Bytes data;
  /// An opaque value that the transport sets for its own use in `route_of`.
  std::uintptr_t handle = 0;
  /// How long the packet had waited in this host, at the `now` given to `receive`. Leave it
  /// zero unless `TransportInfo::has_rx_timestamps`.
  std::uint32_t waited_ns = 0;
  /// Whether it arrived with an ECN CE mark.
  bool congestion_marked = false;
};

/// The properties of a transport that stay fixed once it is open.
struct TransportInfo {
  std::string name;
  /// `host:port`, with the real port. It is what a peer passes to `connect`.
  std::string address;
  /// The largest datagram that it can send and receive; at least 256.
  std::uint32_t max_datagram_bytes = 0;
  /// What the link adds to each datagram on the wire: headers, checksum, preamble and gap.
  std::uint32_t wire_overhead_bytes = 0;
  /// How many datagrams of the largest size can wait to be received before some are lost.
  std::uint32_t rx_capacity_packets = 0;
  /// The preferred number of datagrams in one `send`.
  std::uint32_t tx_batch_packets = 32;
  /// The speed of the link, or 0 if no physical link limits it. Do not report the nominal speed of
  /// a virtual device.
  double link_gbps = 0;
  /// Whether it sends ECT and reports CE.
  bool has_ecn = false;
  bool has_rx_timestamps = false;
  /// Short messages are packed into a datagram up to this size. Where datagrams are cheap, a
  /// smaller limit lets the peer start on the first messages while the rest are being written.
  std::uint32_t packing_bytes = 65535;
  /// Whether `send` is so expensive that responses should be batched until the end of the received
  /// burst.
  bool send_is_system_call = false;
  /// Whether the child of a `fork` may go on using it, or destroy its copy with no effect on the
  /// parent's. If not, the child never touches it.
  bool survives_fork = true;
  /// How many bytes into a cache line a received datagram starts. Peers cut long messages to suit.
  std::uint8_t datagram_offset = 0;
};

/// Totals that only the transport can know.
struct TransportCounters {
  /// Lost because the receive queue was full.
  std::uint64_t receive_overruns = 0;
  /// Received and discarded below the protocol: bad checksum, truncated, not for this endpoint.
  std::uint64_t receive_errors = 0;
  /// Accepted by `send` and then discarded: no route, a full ring to one peer, a device error.
  std::uint64_t send_drops = 0;
  std::uint64_t zero_copy_sends = 0;
  /// Bytes of direct transfers that this side, as their sender, wrote into the receiver.
  std::uint64_t cooperative_copy_bytes = 0;
};

/// What this host's kernel knows about whether a peer is running.
enum class Presence : std::uint8_t {
  kUnknown,
  kPresent,
  /// Nothing listens at its address. It may still be behind a NAT, or have moved.
  kAbsent,
  /// The peer has terminated.
  kGone,
};

/// A thread of a simulation, which runs only while all the others wait.
class LIBRPC_API VirtualThread {
 public:
  /// If the thread has started, runs it to completion.
  virtual ~VirtualThread() = default;

  /// Lets the other threads run until `deadline` or `wake`. Only this thread may call it. Returns
  /// false immediately once the thread is being destroyed.
  virtual bool sleep_until(Time deadline) = 0;
  /// Starts the thread, or ends its sleep, no later than `time`.
  virtual void wake(Time time) = 0;
};

/// Simulated time. An endpoint whose transport has one uses it in place of the machine's clock.
class LIBRPC_API VirtualClock {
 public:
  virtual ~VirtualClock() = default;

  virtual Time now() const = 0;
  /// Runs the rest of the simulation until this endpoint has a packet, or until `deadline`.
  virtual void wait_until(Time deadline) = 0;
  /// Says that the endpoint was given work from outside `poll()`, and needs to be polled.
  virtual void request_poll() = 0;
  /// Seeds the endpoint's randomness, so that a run can be replayed.
  virtual std::uint64_t seed() const = 0;

  /// Creates a worker, which runs `body` once it is woken. Returns null if the simulation has no
  /// threads, and worker handlers then run inline.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it.
  virtual std::unique_ptr<VirtualThread> make_thread(absl::AnyInvocable<void()> /*body*/) {
    return nullptr;
  }
  /// Returns the calling thread, if `make_thread` created it for any endpoint, and otherwise null.
  virtual VirtualThread* current_thread() { return nullptr; }
};

class DirectTransfers;

/// One endpoint's access to a network. It is used by one thread at a time, which may not be the
/// one that opened it. No method blocks or throws. `now` is the endpoint's clock.
class LIBRPC_API Transport {
 public:
  virtual ~Transport() = default;

  /// The result must keep its address and its value for as long as the transport lives. This is the
  /// only method that other threads also call, through `Endpoint::address`.
  virtual const TransportInfo& info() const = 0;

  /// Accepts as many of the leading packets as there is room for, and returns their number. The
  /// rest are offered again. If only one peer cannot take a packet, drop the packet and count it as
  /// accepted, so that it does not block the other peers.
  virtual std::size_t send(std::span<const TxPacket> packets, Time now) = 0;

  struct Burst {
    std::span<const RxPacket> packets;
    /// False if more packets may have been waiting.
    bool drained = true;
  };

  /// Releases the previous burst, and returns the next, in the transport's own storage. The
  /// endpoint calls this on every pass, so it is also the place to reap completions and to run
  /// timers.
  virtual Burst receive(Time now) = 0;

  /// Returns the route back to the sender of a packet in the current burst. It is also called for
  /// senders that have no session, so it must keep no unbounded state.
  virtual Route route_of(const RxPacket& packet) = 0;

  /// Returns the addresses that `host:port` stands for, the best first, or an empty list while the
  /// look-up is in progress. The endpoint resolves each address, and uses the first that answers.
  virtual absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time /*now*/) {
    return std::vector{std::string(address)};
  }

  /// Returns the route to `host:port`, or nothing while a look-up is in progress. In that case it
  /// is called again later, possibly for many sessions. An error fails the session that needed the
  /// route.
  virtual absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) = 0;

  /// Describes the peer of a route, for errors and logs.
  virtual std::string describe(const Route& route) const = 0;

  /// Whether packets sent on `route` are certain to stay on this host. An endpoint with default
  /// security talks to no other peer. This is called for every handshake packet, so it must be
  /// cheap.
  virtual bool is_on_this_host(const Route& /*route*/, Time /*now*/) { return false; }

  /// Returns whether the peer is still running, so that a session can fail without waiting for its
  /// timeout. It is called when a session opens and, if the peer was present then, after each
  /// unanswered probe and each `report_departure`. The result must not depend on anything received
  /// over the network.
  virtual Presence presence_of(const Route& /*route*/, Time /*now*/) { return Presence::kUnknown; }

  /// Says whether anything uses `RxPacket::congestion_marked`. An endpoint passes false when it
  /// starts, and true once a peer's controller wants the marks.
  virtual void set_marks_wanted(bool /*are_wanted*/) {}

  /// A descriptor that becomes readable when `receive` has work, or -1. It never changes.
  virtual int wait_fd() const { return -1; }

  /// Arms `wait_fd` and returns how long the endpoint may sleep on it: zero if work is already
  /// waiting, `Duration::max()` for no limit. The next `receive` disarms it.
  virtual Duration prepare_to_wait(Time /*now*/) { return Duration::zero(); }

  /// Registers a region with the device. It is called for each page-aligned region of the msgbuf
  /// pool, and for the memory given to `Endpoint::register_memory`, which may be unaligned or
  /// read-only. If it returns no key, sends from the region are copied. A region is unregistered
  /// once nothing holds it, or just after `quiesce`.
  virtual std::optional<MemoryKey> register_memory(std::span<std::byte> /*region*/) {
    return std::nullopt;
  }
  virtual void unregister_memory(std::span<std::byte> /*region*/, MemoryKey /*key*/) {}

  /// Stops the device from reading any body, and drops every `BodyHold`. It may wait briefly for
  /// sends to finish. Only `unregister_memory` and the destructor follow it. A forked child's copy
  /// is destroyed without it, and must then drop no hold.
  virtual void quiesce() {}

  /// Describes the device and each choice made for it: driver, offloads, queue sizes, thresholds. A
  /// fact "numa_node" that is not negative selects the NUMA node of the msgbuf pool.
  virtual std::vector<Fact> facts() const { return {}; }
  virtual TransportCounters counters() const { return {}; }

  /// Null except in a simulation. It must last as long as the transport.
  virtual VirtualClock* virtual_clock() { return nullptr; }

  /// Returns null unless the transport supports the transfers of direct_transfer.h. It is called
  /// once, and the result must live as long as the transport.
  virtual DirectTransfers* direct_transfers() { return nullptr; }

  /// The endpoint checks `has_news` on every pass, to learn whether a `report_` method was called,
  /// and collects the reports with the `take_` methods.
  bool has_news() const { return has_news_; }
  bool take_news() { return std::exchange(has_news_, false); }
  bool take_departure() { return std::exchange(has_departure_, false); }
  bool has_fault() const { return !fault_.ok(); }
  absl::Status take_fault() { return std::exchange(fault_, absl::OkStatus()); }

 protected:
  /// Reports that the device failed: a port went down, a queue broke. The transport should recover
  /// if it can, since the application may connect again.
  void report_fault(absl::Status fault) {
    fault_ = std::move(fault);
    has_news_ = true;
  }

  /// Reports that some peer has terminated. The endpoint finds out which with `presence_of`.
  void report_departure() { has_news_ = has_departure_ = true; }

  /// Has the endpoint call `advance` on each direct transfer that is pending, before it sleeps.
  void report_progress() { has_news_ = true; }

 private:
  bool has_news_ = false;
  bool has_departure_ = false;
  absl::Status fault_;
};

/// Settings that mean the same on every transport that reads them.
inline constexpr SettingSpec kDeviceSetting{
    .name = "device",
    .help = "The device: an interface, a verbs device, a PCI address or a DPDK vdev string"};
inline constexpr SettingSpec kMtuSetting{
    .name = "mtu",
    .type = SettingType::kInteger,
    .help = "The largest packet in bytes, as the link counts its MTU",
    .min = 256,
    .max = 65535,
    .unit = "bytes"};

/// A transport may read this setting to skip work that only a sleeping endpoint needs.
inline constexpr SettingSpec kWaitSetting{
    .name = "wait",
    .default_value = "epoll",
    .help = "How an idle loop waits: spin, or spin for spin_us and then sleep in epoll or poll",
    .choices = "spin|epoll|poll"};

struct TransportSurvey;

/// A kind of transport, which the `transport` option and an address's scheme choose by name.
struct TransportDriver {
  std::string_view name;
  /// The transport's own settings, in addition to `kDeviceSetting` and `kMtuSetting`.
  std::span<const SettingSpec> settings;
  /// Opens the transport on `address`, which is `host:port`, or empty for any address. An error's
  /// message must give both the cause and the fix.
  absl::StatusOr<std::unique_ptr<Transport>> (*open)(std::string_view address, Settings& settings);
  /// Reports whether the transport can run here, and on which devices: see diagnostics.h. Null
  /// means that it always can.
  TransportSurvey (*survey)() = nullptr;
};

/// The transports of this build that an address can name.
LIBRPC_API std::span<const TransportDriver> transport_drivers();

/// The build's `RPC_TRANSPORT`.
LIBRPC_API std::string_view default_transport();

}  // namespace rpc
