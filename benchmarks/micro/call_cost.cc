// The calls whose instructions check-call-cost counts. It prints one line for each count: the
// case's name and its number of calls.
#include <cstdint>
#include <exception>
#include <iostream>
#include <string_view>

#include "benchmarks/micro/echo_pair.h"

namespace rpc::micro {

/// Callgrind finds this by its name.
extern "C" [[gnu::noinline]] void counted_calls(EchoPair& pair, std::uint64_t& calls) {
  calls = pair.make_calls(calls);
}

namespace {

void count(std::string_view name, EchoPair& pair, std::uint64_t calls_before,
           std::uint64_t calls = 40'000) {
  pair.make_calls(calls_before);
  counted_calls(pair, calls);
  std::cout << name << ' ' << calls << '\n';
}

void count(std::string_view name, const EchoShape& shape, std::uint64_t calls_before = 1000) {
  EchoPair pair(shape);
  count(name, pair, calls_before);
}

void count_all() {
  constexpr std::size_t kManySessions = 20'000;
  EchoPair pair({});
  count("packed_early", pair, 1000);
  count("packed_late", pair, 300'000);
  count("packed_beside_idle", {.idle_sessions = kManySessions});
  count("unpacked", {.packing = false});
  count("one_at_a_time", {.in_flight = 1});
  count("packed_100", {.payload_bytes = 100});
  count("packed_256", {.payload_bytes = 256});
  count("unpacked_256", {.packing = false, .payload_bytes = 256});
  count("one_at_a_time_256", {.in_flight = 1, .payload_bytes = 256});
  count("long_4096", {.payload_bytes = 4096});
  EchoPair bulk({.in_flight = 1, .payload_bytes = 1 << 20});
  count("long_1m", bulk, 4, 20);
  count("many_sessions", {.active_sessions = kManySessions}, 2 * kManySessions);
  count("channel", {.active_sessions = 0, .channel_sessions = 1});
  count("channel_of_three", {.active_sessions = 0, .channel_sessions = 3});
  count("metadata", {.has_metadata = true});
}

}  // namespace
}  // namespace rpc::micro

int main() try { rpc::micro::count_all(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
