#include "benchmarks/peers/driver/idle.h"

#include <ctime>
#include <iostream>

#include <librpc/endpoint.h>
#include "benchmarks/common/child.h"

namespace rpc::peers {

Sample run_idle_server(const std::string& transport) {
  constexpr MethodId kEcho = 1;
  constexpr Duration kQuiet = std::chrono::seconds(1);
  const Options options{.address = "127.0.0.1:0", .transport = transport};
  bench::Child server([&] {
    Endpoint endpoint = Endpoint::create(options).value();
    endpoint.serve(kEcho, [](Request request) { request.respond(); });
    std::cout << endpoint.address() << '\n' << std::flush;
    endpoint.run();
  });
  clockid_t server_clock{};
  errno = clock_getcpuclockid(server.pid(), &server_clock);
  checked(-errno, "clock_getcpuclockid");
  const auto server_time = [server_clock] {
    timespec used{};
    checked(clock_gettime(server_clock, &used), "clock_gettime");
    return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
  };

  Endpoint client = Endpoint::create(options).value();
  const Session session = client.connect(server.read_line().value_or(""));
  if (const Response response = session.call_and_wait(kEcho, Bytes()); !response.ok()) {
    throw std::runtime_error(response.status().ToString());
  }
  const Duration before = server_time();
  client.run_for(kQuiet);
  return {{Metric::kCpuPercent, 100.0 * (server_time() - before) / kQuiet}};
}

}  // namespace rpc::peers
