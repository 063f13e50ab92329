#include "librpc/detail/receiver.h"

#include <array>
#include <memory>
#include <utility>

#include "librpc/response.h"
#include "tests/support/catch.h"

namespace rpc::test {
namespace {

template <typename Ballast>
void check_callback_with() {
  const auto runs = std::make_shared<int>(0);
  Callback first = [runs, ballast = Ballast{}](const Response&) { *runs += 1 + ballast[0]; };
  Callback second = [runs](const Response&) { *runs += 100; };
  CHECK(runs.use_count() == 3);
  second = std::move(first);
  CHECK(runs.use_count() == 2);
  Callback third(std::move(second));
  third({}, nullptr, nullptr);
  CHECK(*runs == 1);
  CHECK_FALSE(third);
  CHECK(runs.use_count() == 1);

  Callback unused = [runs, ballast = Ballast{}](const Response&) { *runs += ballast[0]; };
  unused.reset();
  CHECK_FALSE(unused);
  CHECK(runs.use_count() == 1);
}

TEST_CASE(
    "a callback owns its captures, small or large, through every move and until it is called") {
  check_callback_with<std::array<char, 1>>();
  check_callback_with<std::array<char, 1000>>();
}

}  // namespace
}  // namespace rpc::test
