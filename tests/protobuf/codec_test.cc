#include "librpc/protobuf.h"

#include "greeting.pb.h"
#include "tests/services/fixture.h"

namespace rpc::test::services {

inline constexpr rpc::ProtobufMethod<Guest, Greetings> kGreet{1};

TEST_CASE_METHOD(Fixture, "Typed methods carry Protocol Buffers") {
  serve(server, kGreet, [](const Guest& guest) {
    Greetings greetings;
    for (unsigned line = 0; line < guest.times(); ++line)
      greetings.add_lines("Hi, " + guest.name());
    return greetings;
  });
  Guest guest;

  SECTION("of any size") {
    guest.set_name("Ada");
    for (const int times : {0, 1, 10'000}) {
      guest.set_times(times);
      const Greetings greetings = must(call_and_wait(session, kGreet, guest));
      REQUIRE(greetings.lines_size() == times);
      CHECK(std::ranges::count(greetings.lines(), "Hi, Ada") == times);
    }
  }
  SECTION("in protobuf's own wire format") {
    CHECK(as_text(session.call_and_wait(kGreet.id, as_bytes("\n\x02Jo")).payload()) ==
          "\n\x06Hi, Jo");
  }
  SECTION("and refuse what is incomplete or malformed") {
    CHECK(absl::IsInvalidArgument(call_and_wait(session, kGreet, guest).status()));
    CHECK(absl::IsInvalidArgument(session.call_and_wait(kGreet.id, as_bytes("\n\x7fJo")).status()));
  }
}

}  // namespace rpc::test::services
