#include <librpc/rpc.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) {
  rpc::ServerOptions options;
  if (argc > 1) options.address = argv[1];
  auto server = rpc::Server::create(options);
  if (!server.ok()) {
    std::cerr << server.status() << '\n';
    return 1;
  }
  server->serve(1, [](rpc::Request request) {
    request.respond(rpc::as_bytes("Hello, " + std::string(rpc::as_text(request.payload()))));
  });
  if (const absl::Status status = server->start(); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::cout << "Listening on " << server->address() << '\n' << std::flush;
  server->wait();
}
