// Shared by the tests of udp.
#pragma once

#include <cstdlib>
#include <string>

#include "librpc/rpc.h"
#include "tests/support/bare_transport.h"

namespace rpc::test {

inline BareTransport udp(std::string_view address = "127.0.0.1:0",
                         const SettingTexts& settings = {}) {
  return BareTransport(open_transport("udp", address, settings));
}

/// With its colon.
inline std::string port_of(const std::string& address) {
  return address.substr(address.rfind(':'));
}

inline void shell(const std::string& command) {
  CAPTURE(command);
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
  REQUIRE(std::system(("set -e; " + command).c_str()) == 0);
}

/// Has `server` echo `size` bytes to `client`, which reaches it at `address`. Both run on this
/// thread.
inline absl::Status echo(Endpoint& client, Endpoint& server, const std::string& address,
                         std::size_t size = 32) {
  static MethodId method = 0;
  server.serve(++method, [](Request request) { request.respond(request.payload()); });
  const Buffer data = pattern(size);
  std::optional<absl::Status> status;
  const Session session = client.connect(address);
  // A datagram with no stamp must not look older than this.
  REQUIRE_OK(session.call(method, data, {.timeout = std::chrono::seconds(4)},
                          [&](const Response& response) {
                            status = response.status();
                            if (response.ok()) CHECK(std::ranges::equal(response.payload(), data));
                          }));
  REQUIRE(eventually([&] {
    server.poll();
    client.poll();
    return status.has_value();
  }));
  return *status;
}

}  // namespace rpc::test
