// Which peers an endpoint's links may talk to, and how their packets are protected.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lib/packet/wire.h"
#include "lib/security/secret.h"

namespace rpc::detail {

class Credentials;

struct SecurityPolicy {
  bool seals() const { return mode != wire::Security::kNone; }
  std::uint32_t trailer_bytes() const { return seals() ? wire::kTrailerBytes : 0; }

  /// The stateless reset token (RFC 9000, section 10.3) for packets with this id and token. A
  /// restarted endpoint can recompute it. It must stay secret while such a link exists.
  wire::StatelessResetToken stateless_reset_token(std::uint32_t link, std::uint64_t token) const;

  wire::Security mode = wire::Security::kNone;
  bool allows_other_hosts = false;
  /// The remaining fields are used only if `seals()`.
  std::shared_ptr<Credentials> credentials = {};
  /// Must differ between running endpoints, or one could be made to reveal the other's reset
  /// tokens.
  SecretBytes<16> reset_key = {};
};

/// Returns the mode's name in the `security` setting.
std::string_view to_string(wire::Security mode);

/// Returns error text that refers to the peer as "it".
std::string describe_mismatch(wire::Security peer, wire::Security own);

/// Ends every message about a peer that was refused for being on another host.
inline constexpr std::string_view kOtherHostAdvice =
    "give both sides credentials (key_file, or certificate_file), or set security=none on both "
    "(LIBRPC_SECURITY=none) if the network is trusted";

}  // namespace rpc::detail
