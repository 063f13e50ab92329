// An endpoint with no built-in methods, and one method for each outcome that rpc-call reports.
#include <librpc/endpoint.h>

#include <iostream>
#include <string>
#include <utility>
#include <vector>

int main() {
  std::vector<rpc::Request> unanswered;
  auto server = rpc::Endpoint::create({.address = "127.0.0.1:0"});
  if (!server.ok()) return 1;
  server->serve(1, [](rpc::Request request) { request.respond(request.payload()); });
  server->serve(2, [](rpc::Request request) {
    const std::string value(request.metadata().find(rpc::as_text(request.payload())).value_or(""));
    if (value.empty()) return request.fail(absl::NotFoundError("no key"));
    request.respond(rpc::as_bytes(value));
  });
  server->serve(3, [](rpc::Request request) { request.reject(absl::UnavailableError("busy")); });
  server->serve(4, [&](rpc::Request request) { unanswered.push_back(std::move(request)); });
  std::cout << "Listening on " << server->address() << '\n' << std::flush;
  server->run();
}
