#include <librpc/rpc.h>

#include <iostream>

int main(int argc, char** argv) {
  auto channel = rpc::Channel::create(argc > 1 ? argv[1] : "127.0.0.1:31850");
  if (!channel.ok()) {
    std::cerr << channel.status() << '\n';
    return 1;
  }
  rpc::Response response = channel->call_and_wait(1, rpc::as_bytes("world"));
  if (!response.ok()) {
    std::cerr << response.status().message() << '\n';
    return 1;
  }
  std::cout << rpc::as_text(response.payload()) << '\n';
}
