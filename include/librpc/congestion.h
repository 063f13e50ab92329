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

/// What a controller allows its session. The session reads it as plain data on every send, and
/// calls the controller only on the events that `wake_delay` describes.
struct SendLimits {
  static constexpr std::uint32_t kNoWindow = std::numeric_limits<std::uint32_t>::max();
  static constexpr double kUnpaced = 0;

  /// A packet is sent only while fewer bytes than this are unacknowledged. One packet may always
  /// be in flight, so go slower than that with `rate_gbps`.
  std::uint32_t window_bytes = kNoWindow;
  /// The pacing rate, counted in datagram bytes.
  double rate_gbps = kUnpaced;
  /// `on_ack` runs when the network delay reaches this, when packets were marked, when these limits
  /// held the session back, or when the lowest round trip has fallen by a quarter. Zero asks for
  /// every acknowledgement.
  Duration wake_delay = Duration::max();
};

/// The link that an endpoint's sessions share.
struct LinkInfo {
  /// 0 when it has no speed (loopback, shared memory) or the speed is not known.
  double gbps = 0;
  std::uint32_t max_datagram_bytes = 0;
};

/// What is known of a path when its session has connected.
struct PathInfo {
  /// The round trip of the handshake, less host time. Connecting under load makes it an
  /// overestimate; `AckEvent::min_rtt` improves on it.
  Duration base_rtt{};
  std::uint32_t max_datagram_bytes = 0;
  /// The peer's flow-control window. No more than this is ever in flight.
  std::uint32_t max_window_bytes = 0;
};

/// An acknowledgement that covered new packets. Several that arrive together may count as one.
struct AckEvent {
  Time now;
  /// The round trip through the network alone. Time that may have been spent in either host is
  /// taken out, so this errs low. It repeats the last value when the event brought no sample.
  Duration delay{};
  /// The lowest and the smoothed `delay` of this session.
  Duration min_rtt{};
  Duration smoothed_rtt{};
  std::uint32_t acked_bytes = 0;
  std::uint32_t acked_packets = 0;
  /// Packets that the peer received with a CE mark since the last event.
  std::uint32_t marked_packets = 0;
  /// Bytes that are still unacknowledged.
  std::uint32_t bytes_in_flight = 0;
  /// When the newest of the acknowledged packets was sent.
  Time sent_at;
  /// Whether the controller's window or rate held data back since the last event.
  bool was_limited = false;
};

/// Packets that were found lost together.
struct LossEvent {
  Time now;
  /// When the newest of them was sent. Compare it with the last cut to cut once per round trip.
  Time sent_at;
  Duration smoothed_rtt{};
  std::uint32_t lost_bytes = 0;
  std::uint32_t bytes_in_flight = 0;
  /// Whether it took a timeout to find them, because nothing later got through.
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

/// Makes the controller of one session. It stays in place while they live, so they may refer to
/// what it captured. It must not throw or return null.
using ControllerFactory = std::function<std::unique_ptr<CongestionController>(const PathInfo&)>;

/// A kind of controller, which the `cc` option and `SessionOptions::cc` choose by name.
struct CongestionAlgorithm {
  std::string name;
  /// Reads the parameters, when an endpoint or one of its sessions first chooses this algorithm.
  /// An error refuses that choice.
  std::function<absl::StatusOr<ControllerFactory>(Settings&, const LinkInfo&)> prepare = {};
  /// Its parameters.
  std::vector<SettingSpec> settings = {};
  /// If so, a transport without ECN refuses it.
  bool needs_ecn = false;
};

/// The controllers that ship with the library.
LIBRPC_API std::vector<CongestionAlgorithm> builtin_congestion_algorithms();

}  // namespace rpc
