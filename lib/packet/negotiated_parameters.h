#pragma once

#include <cstdint>

#include "lib/packet/wire.h"
#include "librpc/transport.h"

namespace rpc::detail {

/// The result of the unencrypted part of the handshake.
struct NegotiatedParameters {
  Route route;
  std::uint64_t nonce = 0;
  /// The token that this side puts in its packets.
  std::uint64_t token = 0;
  std::uint32_t peer_id = 0;
  std::uint16_t peer_optional_features = 0;
  /// The smaller of the two sides' limits, or less if the path MTU is lower.
  std::uint16_t datagram_bytes = 0;
  wire::Limits peer_limits;
  wire::Parameters peer_parameters{};
  Duration rtt{};
};

}  // namespace rpc::detail
