// Whom an endpoint's links talk to, and with what protection.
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

  /// For a Reset that answers a packet with this id and token. It needs no state, so an endpoint
  /// that has restarted can still show it. It must stay secret for as long as such a link lasts.
  wire::ResetProof reset_proof(std::uint32_t link, std::uint64_t token) const;

  wire::Security mode = wire::Security::kNone;
  bool allows_other_hosts = false;
  /// The rest are for a policy that seals.
  std::shared_ptr<Credentials> credentials = {};
  /// No two endpoints that run at once may share it, or one would give away the other's proofs.
  SecretBytes<16> reset_key = {};
};

/// As the `security` setting names it.
std::string_view to_string(wire::Security mode);

/// Speaks of the peer as "it".
std::string describe_mismatch(wire::Security peer, wire::Security own);

/// Ends every message about a peer that was refused for being on another host.
inline constexpr std::string_view kOtherHostAdvice =
    "give both sides credentials (key_file, or certificate_file), or set security=none on both "
    "(LIBRPC_SECURITY=none) if the network is trusted";

}  // namespace rpc::detail
