#include "tests/process/two_hosts.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>

#include "lib/base/file_descriptor.h"
#include "tests/support/bare_transport.h"

namespace rpc::test {

void install(const std::string& file, const std::vector<std::string>& parts) {
  std::ofstream next("next");
  for (const std::string& part : parts) next << std::ifstream(part).rdbuf();
  next.close();
  REQUIRE(next.good());
  std::filesystem::rename("next", file);
}

Options certified(const std::string& name, const std::string& authorities) {
  return {.certificate_file = name + ".pem",
          .private_key_file = name + ".key",
          .ca_file = authorities + ".pem"};
}

Endpoint& TwoHosts::start(const Host& host, Options options) {
  // A socket stays in the namespace in which it was made.
  const net::FileDescriptor home(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  const net::FileDescriptor away(open(("/run/netns/" + host.name).c_str(), O_RDONLY | O_CLOEXEC));
  REQUIRE(setns(away.get(), CLONE_NEWNET) == 0);
  const absl::Cleanup go_home = [&] { setns(home.get(), CLONE_NEWNET); };

  options.transport = "udp";
  options.read_environment = false;
  Endpoint& endpoint = endpoints_.emplace_back(must(Endpoint::create(options)));
  endpoint.serve(kEcho, [this](Request request) {
    ++requests_served_;
    last_caller = request.session();
    request.respond(request.payload());
  });
  return endpoint;
}

Endpoint& TwoHosts::start_server(const Host& host, Options options) {
  options.address = host.ip + ":0";
  return start(host, std::move(options));
}

void TwoHosts::run_until(absl::FunctionRef<bool()> done) {
  REQUIRE(eventually([&] {
    for (Endpoint& endpoint : endpoints_) endpoint.poll();
    return done();
  }));
}

absl::Status TwoHosts::echo(const Session& session, std::size_t size) {
  const Buffer request = pattern(size);
  // The callback outlives this call if the wait fails.
  const auto response = std::make_shared<std::optional<Response>>();
  const auto call =
      session.call(kEcho, request, {}, [response](Response got) { *response = std::move(got); });
  if (!call.ok()) return call.status();
  run_until([&] { return response->has_value(); });
  if ((*response)->ok()) REQUIRE(same_bytes((*response)->payload(), request));
  return (*response)->status();
}

std::string TwoHosts::refusal(const Session& session, Cause cause) {
  const std::size_t served_before = requests_served_;
  const absl::Status status = echo(session);
  CAPTURE(status);
  CHECK(to_string(cause_of(status)) == to_string(cause));
  CHECK(requests_served_ == served_before);
  return std::string(status.message());
}

}  // namespace rpc::test
