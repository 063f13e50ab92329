#include "tests/fuzz/tls_peer.h"

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "lib/security/credentials.h"
#include "tests/fuzz/mock_transport.h"
#include "tests/support/credentials.h"

namespace rpc::test::fuzz {
namespace {

using Context = std::shared_ptr<const detail::TlsContext>;

SettingTexts untrusted_credentials(std::string_view security,
                                   const CredentialDirectory& directory) {
  if (security == "psk") return directory.with_keys("other", key_text('b'));
  const Certificate own({.common_name = "node", .alternative_names = "DNS:node"});
  SettingTexts files = directory.with_certificate("other", own, {});
  // It trusts the endpoint, so that the handshake gets as far as its own certificate.
  files["ca_file"] = shared_credentials(security)["ca_file"];
  return files;
}

Context load_context(std::string_view security, bool is_trusted) {
  const CredentialDirectory directory;
  SettingTexts files =
      is_trusted ? shared_credentials(security) : untrusted_credentials(security, directory);
  const detail::Credentials::Loaded credentials =
      security == "psk"
          ? detail::Credentials::with_keys(files["key_file"])
          : detail::Credentials::with_certificate(files["certificate_file"],
                                                  files["private_key_file"], files["ca_file"]);
  return credentials.value()->current(Time());
}

// Loading takes longer than most runs.
Context context_for(std::string_view security, bool is_trusted) {
  static std::map<std::pair<std::string, bool>, Context> contexts;
  Context& context = contexts[{std::string(security), is_trusted}];
  if (context == nullptr) context = load_context(security, is_trusted);
  return context;
}

}  // namespace

TlsPeer::TlsPeer(std::string_view security, bool is_trusted, detail::TlsSession::Role role,
                 const wire::PacketHeader& header)
    : role_(role),
      tls_(context_for(security, is_trusted), role, "node"),
      stream_(header, MockTransport::kDatagramBytes) {}

void TlsPeer::receive(Bytes datagram) {
  stream_.receive(decode<wire::PacketHeader>(datagram),
                  datagram.subspan(sizeof(wire::PacketHeader)));
}

std::vector<Buffer> TlsPeer::advance(Bytes confirmation) {
  tls_.add_input(stream_.take_input());
  if (!has_keys_ && tls_.handshake().value_or(false)) {
    has_keys_ = true;
    tls_.write(confirmation);
    detail::Secret own = tls_.export_secret("EXPORTER-librpc-initiator");
    detail::Secret other = tls_.export_secret("EXPORTER-librpc-acceptor");
    if (role_ == detail::TlsSession::Role::kServer) std::swap(own, other);
    protection_ = {own, other};
  }
  std::vector<Buffer> datagrams;
  stream_.write(tls_.take_output(), [&](Bytes next) { datagrams.push_back(joined({}, next)); });
  return datagrams;
}

std::vector<Buffer> TlsPeer::resend() const {
  std::vector<Buffer> datagrams;
  stream_.resend(/*asks_peer_to_resend=*/true,
                 [&](Bytes next) { datagrams.push_back(joined({}, next)); });
  return datagrams;
}

Buffer TlsPeer::seal(Bytes datagram) {
  Buffer sealed(datagram.size() + wire::kTrailerBytes);
  protection_.seal(datagram, {}, sealed.data());
  return sealed;
}

std::optional<Buffer> TlsPeer::open(Bytes datagram) {
  const auto header = decode<wire::PacketHeader>(datagram);
  Buffer room(datagram.size());
  const std::optional<Bytes> payload =
      protection_.open(header, datagram.subspan(sizeof(header)), room.data());
  return has_keys_ && payload ? std::optional(packet(header, *payload)) : std::nullopt;
}

}  // namespace rpc::test::fuzz
