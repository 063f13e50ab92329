// The fuzzer's end of a key exchange, and the keys that come of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/packet/crypto_stream.h"
#include "lib/packet/packet_protection.h"
#include "lib/security/tls_session.h"
#include "tests/support/datagrams.h"

namespace rpc::test::fuzz {

/// Runs real TLS, and goes only as far as it is told to.
class TlsPeer {
 public:
  /// A peer that is not trusted has another key, or a certificate that it signed itself. `header`
  /// has the kind, id and token of its packets.
  TlsPeer(std::string_view security, bool is_trusted, detail::TlsSession::Role role,
          const wire::PacketHeader& header);

  /// Takes one of the endpoint's kCrypto packets.
  void receive(Bytes datagram);

  /// These two return the datagrams to send. `confirmation` goes out once TLS is complete.
  std::vector<Buffer> advance(Bytes confirmation);
  std::vector<Buffer> resend() const;

  bool has_keys() const { return has_keys_; }

  /// Before it has keys, it uses those that an endpoint would if it had forgotten to set its own.
  Buffer seal(Bytes datagram);
  /// The header and the payload, or nothing if the endpoint did not seal this datagram.
  std::optional<Buffer> open(Bytes datagram);

 private:
  detail::TlsSession::Role role_;
  detail::TlsSession tls_;
  detail::CryptoStream stream_;
  detail::PacketProtection protection_{detail::Secret(), detail::Secret()};
  bool has_keys_ = false;
};

}  // namespace rpc::test::fuzz
