// The examples of docs/security.md.
#include <librpc/rpc.h>

namespace security_guide {

constexpr rpc::MethodId kDropTable = 1;

absl::StatusOr<rpc::Endpoint> make_server() {
  absl::StatusOr<rpc::Endpoint> server = rpc::Endpoint::create({.address = "0.0.0.0:31850",
                                                                .certificate_file = "store.crt",
                                                                .private_key_file = "store.key",
                                                                .ca_file = "ca.crt"});
  return server;
}

void check_identities(rpc::Endpoint& server) {
  server.authorize_sessions(
      [](const rpc::PeerIdentity& peer) { return peer.name == "web" || peer.name == "admin"; });

  server.serve(kDropTable, [](rpc::Request request) {
    if (request.session().peer_identity().name != "admin") {
      return request.fail(absl::PermissionDeniedError("only admin may drop a table"));
    }
    request.respond();
  });
}

}  // namespace security_guide
