#include "lib/packet/slow_sends.h"

#include "tests/support/catch.h"

namespace rpc::test {
namespace {

Time at_us(int count) { return Time(std::chrono::microseconds(count)); }

TEST_CASE("a packet leaves with the slow batch that it was built for, or else when it was built") {
  detail::SlowSends sends;
  CHECK(sends.left_at(at_us(5)) == at_us(5));
  // More batches than it remembers.
  for (int start = 100; start <= 200'000; start += 100) sends.add(at_us(start), at_us(start + 30));
  CHECK(sends.left_at(at_us(200'000)) == at_us(200'030));
  CHECK(sends.left_at(at_us(150'010)) == at_us(150'030));
  CHECK(sends.left_at(at_us(150'031)) == at_us(150'031));
  CHECK(sends.left_at(at_us(100)) == at_us(100));
}

}  // namespace
}  // namespace rpc::test
