#include <chrono>
#include <cstdint>
#include <iostream>
#include <vector>

#include "methods.h"

using namespace std::chrono_literals;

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

int fail(const absl::Status& status) {
  std::cerr << status.message() << '\n';
  return 1;
}

int main(int argc, char** argv) try {
  auto client = rpc::Endpoint::create();
  if (!client.ok()) return fail(client.status());
  const rpc::Session server = client->connect(argc > 1 ? argv[1] : "127.0.0.1:31850");

  const rpc::Reply<bool> answer = rpc::call_and_wait(server, kIsPrime, 31);
  if (!answer.ok()) return fail(answer.status());
  std::cout << "31 is " << (*answer ? "prime" : "not prime") << '\n';

  const auto total = rpc::run_task(*client, count_in_parallel(server));
  if (!total.ok()) return fail(total.status());
  std::cout << *total << " primes below a million\n";

  const auto huge = rpc::call_and_wait(server, kCountPrimes, {0, 4'000'000'000}, {.timeout = 50ms});
  std::cout << "Below four billion: " << rpc::to_string(huge.cause()) << '\n';
} catch (const std::exception& error) {
  return fail(absl::InternalError(error.what()));
}
