#include <librpc/channel.h>

#include <chrono>
#include <iostream>

#include "methods.h"

using namespace std::chrono_literals;

int fail(const absl::Status& status) {
  std::cerr << status.message() << '\n';
  return 1;
}

int main(int argc, char** argv) {
  const auto channel = rpc::Channel::create(argc > 1 ? argv[1] : "127.0.0.1:31850");
  if (!channel.ok()) return fail(channel.status());

  const rpc::Reply<bool> answer = rpc::call_and_wait(*channel, kIsPrime, 31);
  if (!answer.ok()) return fail(answer.status());
  std::cout << "31 is " << (*answer ? "prime" : "not prime") << '\n';

  const auto count = rpc::call_and_wait(*channel, kCountPrimes, {0, 1000});
  if (!count.ok()) return fail(count.status());
  std::cout << *count << " primes below a thousand\n";

  const auto huge =
      rpc::call_and_wait(*channel, kCountPrimes, {0, 4'000'000'000}, {.timeout = 50ms});
  std::cout << "Below four billion: " << rpc::to_string(huge.cause()) << '\n';
}
