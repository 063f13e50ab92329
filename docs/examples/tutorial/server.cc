#include <librpc/server.h>

#include <cstdint>
#include <iostream>

#include "methods.h"

bool is_prime(std::uint32_t number) {
  for (std::uint64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return number >= 2;
}

absl::StatusOr<std::uint32_t> count_primes(Range range, const rpc::Request& request) {
  if (range.from > range.to) return absl::InvalidArgumentError("the range is backwards");
  std::uint32_t count = 0;
  for (std::uint32_t number = range.from; number < range.to; ++number) {
    if (request.abandoned()) return absl::CancelledError("nobody is waiting");
    if (is_prime(number)) ++count;
  }
  return count;
}

int fail(const absl::Status& status) {
  std::cerr << status.message() << '\n';
  return 1;
}

int main() {
  auto server = rpc::Server::create({.threads = 2});
  if (!server.ok()) return fail(server.status());
  rpc::serve(*server, kIsPrime, is_prime);
  rpc::serve_on_workers(*server, kCountPrimes, count_primes);
  if (const absl::Status status = server->start(); !status.ok()) return fail(status);
  std::cout << "Listening on " << server->address() << '\n' << std::flush;
  server->wait();
}
