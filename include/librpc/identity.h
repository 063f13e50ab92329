// The authenticated identity of a peer.
#pragma once

#include <string>
#include <vector>

namespace rpc {

/// Every field is empty for a peer that was not authenticated. Later releases may append fields.
struct PeerIdentity {
  /// With a certificate: its subject's common name, or else its first DNS name, or else its first
  /// URI. With `psk`: the id of the key, which does not reveal the key.
  std::string name = {};
  /// The certificate's subject alternative names.
  std::vector<std::string> dns_names = {};
  std::vector<std::string> uris = {};
};

}  // namespace rpc
