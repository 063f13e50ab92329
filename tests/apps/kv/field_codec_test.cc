#include "apps/common/field_codec.h"

#include <optional>
#include <string>
#include <vector>

#include "apps/kv/methods.h"
#include "tests/support/catch.h"
#include "tests/support/pattern.h"

namespace apps::kv {
namespace {

struct Listing {
  std::vector<Entry> entries;
  std::optional<std::string> next;

  static auto fields(auto& self) { return std::tie(self.entries, self.next); }
};

}  // namespace

TEST_CASE("A message survives the codec, and no shorter or longer one decodes") {
  const Listing sent{{{"a", ""}, {std::string_view("\0b", 2), "two"}}, "next"};
  rpc::test::Buffer bytes(FieldCodec::size(sent));
  FieldCodec::encode(sent, bytes);

  Listing received;
  REQUIRE(FieldCodec::decode(bytes, received));
  REQUIRE(received.entries.size() == 2);
  CHECK(received.entries[1].key == sent.entries[1].key);
  CHECK(received.entries[1].value == "two");
  CHECK(received.next == "next");

  const std::size_t size = bytes.size();
  bytes.emplace_back();
  for (std::size_t length = 0; length <= bytes.size(); ++length) {
    Listing result;
    CHECK(FieldCodec::decode(rpc::Bytes(bytes).first(length), result) == (length == size));
  }
}

TEST_CASE("A false count or flag does not decode") {
  Listing result;
  CHECK_FALSE(FieldCodec::decode(rpc::as_bytes("\xff\xff\xff\xff"), result));
  CHECK(result.entries.capacity() <= 1);
  bool flag = false;
  CHECK_FALSE(FieldCodec::decode(rpc::as_bytes("\x02"), flag));
}

}  // namespace apps::kv
