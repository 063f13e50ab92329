// One TLS 1.3 handshake over memory buffers. It does no I/O.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/security/secret.h"
#include "librpc/identity.h"

struct ssl_st;
struct ssl_session_st;
struct evp_md_st;

namespace rpc::detail {

struct TlsContext;

/// Error messages refer to the peer as "it". After an error, the output may hold an alert for the
/// peer.
class TlsSession {
 public:
  enum class Role : bool { kClient, kServer };

  /// With certificates, a client verifies that the server's certificate is valid for `server_name`.
  TlsSession(std::shared_ptr<const TlsContext> context, Role role, std::string server_name);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  void add_input(Bytes bytes);
  std::vector<std::byte> take_output();

  /// Goes as far as the input allows, and returns whether the handshake is complete.
  absl::StatusOr<bool> handshake();

  /// The next four require a complete handshake. `read` returns false until the message has
  /// arrived.
  void write(Bytes message);
  absl::StatusOr<bool> read(std::span<std::byte> message);
  Secret export_secret(std::string_view label) const;
  std::shared_ptr<const PeerIdentity> peer_identity() const;

 private:
  static int offer_key(ssl_st* ssl, const evp_md_st* digest, const unsigned char** id,
                       std::size_t* id_size, ssl_session_st** session);
  static int find_key(ssl_st* ssl, const unsigned char* id, std::size_t id_size,
                      ssl_session_st** session);
  ssl_session_st* use_key(std::size_t index);
  absl::StatusOr<bool> outcome_of(int result);
  std::string explain_failure() const;

  std::shared_ptr<const TlsContext> context_;
  std::string server_name_;
  ssl_st* ssl_;
  /// The identity of the pre-shared key in use, or null.
  std::shared_ptr<const PeerIdentity> key_identity_;
};

}  // namespace rpc::detail
