// The extension point for congestion control. docs/congestion.md shows a complete controller.
// Later releases may append fields to these structs, and add virtual methods that have defaults.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "librpc/settings.h"
#include "librpc/types.h"

namespace rpc {

/// The limits that a controller sets for its session. The session reads them as plain data on every
/// send, and calls the controller only on loss and on the events that `wake_delay` describes.
struct SendLimits {
  static constexpr std::uint32_t kNoWindow = std::numeric_limits<std::uint32_t>::max();
  static constexpr double kUnpaced = 0;

  /// The congestion window. Data is sent only while the bytes in flight are fewer than this, and
  /// probes are exempt. Even 0 allows one packet in flight, so use `rate_gbps` to go slower.
  std::uint32_t window_bytes = kNoWindow;
  /// The pacing rate, counted in datagram bytes.
  double rate_gbps = kUnpaced;
  /// `on_ack` runs when `AckEvent::delay` reaches this, when packets were ECN-marked, when these
  /// limits blocked data, or when `AckEvent::min_rtt` has fallen by a quarter. Until then the delay
  /// is sampled at most every 5 µs. Zero asks for every acknowledgement.
  Duration wake_delay = Duration::max();
};

/// The network link that an endpoint's sessions share.
struct LinkInfo {
  /// 0 when it has no speed (loopback, shared memory) or the speed is not known.
  double gbps = 0;
  std::uint32_t max_datagram_bytes = 0;
};

/// What is known of a session's path when its controller is created.
struct PathInfo {
  /// The minimum RTT so far, which for a new session is that of the handshake, host time included.
  /// Connecting under load makes it an overestimate; `AckEvent::min_rtt` improves on it.
  Duration base_rtt{};
  std::uint32_t max_datagram_bytes = 0;
  /// The peer's flow-control window, which caps `SendLimits::window_bytes`.
  std::uint32_t max_window_bytes = 0;
};

/// An acknowledgement of new packets. The counts cover only this one, and not the earlier
/// acknowledgements for which the controller was not called.
struct AckEvent {
  Time now;
  /// The RTT through the network alone, as the smaller of the last two samples. Time that may have
  /// been spent in either host is subtracted, so it errs low. An event with no sample repeats the
  /// last value.
  Duration delay{};
  /// The session's minimum RTT, which includes host time and so may exceed `delay`.
  Duration min_rtt{};
  /// The moving average of `delay`, but at least `min_rtt`.
  Duration smoothed_rtt{};
  std::uint32_t acked_bytes = 0;
  std::uint32_t acked_packets = 0;
  /// Packets that the peer newly reports as received with an ECN CE mark, up to `acked_packets`.
  std::uint32_t marked_packets = 0;
  /// Bytes that are neither acknowledged nor declared lost, after this acknowledgement.
  std::uint32_t bytes_in_flight = 0;
  /// When the largest acknowledged packet was sent.
  Time sent_at;
  /// Whether the controller's window or rate blocked data since the last `on_ack`.
  bool was_limited = false;
  /// The round trip that this acknowledgement measured. It includes host time, so it errs high.
  /// `Duration::max()` if there was no sample.
  Duration sampled_rtt = Duration::max();
};

/// Packets that were declared lost together. Lost probes are not reported.
struct LossEvent {
  Time now;
  /// When the newest lost packet was sent. Ignore a time before the last cut, to cut once per RTT.
  Time sent_at;
  Duration smoothed_rtt{};
  std::uint32_t lost_bytes = 0;
  std::uint32_t bytes_in_flight = 0;
  /// Whether a probe timeout had expired before the loss was detected.
  bool after_timeout = false;
};

/// Controls what one session sends, requests and responses alike. It is called on the endpoint's
/// thread, and must not throw or use the endpoint.
class LIBRPC_API CongestionController {
 public:
  virtual ~CongestionController() = default;

  /// Each returns the limits that hold until the next call.
  virtual SendLimits initial_limits() = 0;
  virtual SendLimits on_ack(const AckEvent& ack) = 0;
  virtual SendLimits on_loss(const LossEvent& loss) = 0;
};

/// Creates the controller of one session. The factory outlives its controllers and is not moved, so
/// they may refer to its captures. It must not throw or return null.
using ControllerFactory = std::function<std::unique_ptr<CongestionController>(const PathInfo&)>;

/// A kind of controller, which the `cc` option and `SessionOptions::cc` choose by name.
struct CongestionAlgorithm {
  std::string name;
  /// Reads the settings, when an endpoint or one of its sessions first chooses this algorithm. An
  /// error rejects that choice.
  std::function<absl::StatusOr<ControllerFactory>(Settings&, const LinkInfo&)> prepare = {};
  /// The settings that `prepare` reads.
  std::vector<SettingSpec> settings = {};
  /// If true, choosing this algorithm fails on a transport without ECN.
  bool needs_ecn = false;
  /// If true, the peer need not look for ECN marks, which saves time on some transports.
  bool ignores_ecn = false;
};

/// The controllers that ship with the library.
LIBRPC_API std::vector<CongestionAlgorithm> builtin_congestion_algorithms();

}  // namespace rpc
