// Who the script is to the endpoint, as its first byte says.
#pragma once

#include <array>
#include <cstdint>

#include "lib/packet/wire.h"

namespace rpc::test::fuzz {

enum class Role : std::uint8_t { kStranger, kBeingCalled, kInitiator, kAcceptor };

struct Plan {
  static Plan from(std::uint8_t choice) {
    using enum detail::wire::Security;
    // A handshake with certificates is the slowest.
    constexpr std::array kSecurities = {kNone, kNone, kNone, kPsk, kPsk, kPsk, kPsk, kCertificate};
    const detail::wire::Security security = kSecurities[(choice >> 2) % 8];
    const int standing = security == kNone ? 0 : (choice >> 5) % 4;
    return {.role = static_cast<Role>(choice % 4),
            .security = security,
            .is_trusted = standing != 3,
            .finishes_handshake = standing < 2};
  }

  bool seals() const { return security != detail::wire::Security::kNone; }

  Role role;
  detail::wire::Security security;
  /// Whether it has the credentials that the endpoint asks for, if it asks for any.
  bool is_trusted;
  /// If not, an initiator or acceptor stops before TLS, and leaves the rest to the script.
  bool finishes_handshake;
};

}  // namespace rpc::test::fuzz
