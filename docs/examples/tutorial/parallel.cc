#include <cstdint>
#include <iostream>
#include <vector>

#include "methods.h"

rpc::Task<absl::StatusOr<std::uint32_t>> count_in_parallel(rpc::Session server) {
  std::vector<rpc::Task<rpc::Reply<std::uint32_t>>> parts;
  for (std::uint32_t from = 0; from < 1'000'000; from += 250'000) {
    parts.push_back(rpc::async_call(server, kCountPrimes, {from, from + 250'000}));
  }
  std::uint32_t total = 0;
  for (auto& part : parts) {
    const rpc::Reply<std::uint32_t> count = co_await part;
    if (!count.ok()) co_return count.status();
    total += *count;
  }
  co_return total;
}

int main(int argc, char** argv) try {
  rpc::Endpoint endpoint = rpc::Endpoint::create().value();
  const rpc::Session server = endpoint.connect(argc > 1 ? argv[1] : "127.0.0.1:31850");
  const std::uint32_t total = rpc::run_task(endpoint, count_in_parallel(server)).value();
  std::cout << total << " primes below a million\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
