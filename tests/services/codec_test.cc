#include "librpc/codec.h"

#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <complex>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tests/support/catch.h"

namespace rpc::test::codec {
namespace {

template <typename T>
constexpr bool kIsCarried = CodecFor<TrivialCodec, T>;

template <typename T>
struct AfterArray {
  char name[1000];
  T member;
};

template <typename T>
struct Derived : AfterArray<T> {
  int more;
};

template <typename T>
class Private {
  [[maybe_unused]] T member_;
};

template <typename T>
struct Constructed {
  Constructed() : member() {}
  char tag = 0;
  T member;
};

template <typename T>
struct BesideUnion {
  union {
    std::int64_t number;
    char text[8];
  };
  T member;
};

// Whether a `T` is carried wherever it stands, or nowhere.
template <typename T>
constexpr bool is_carried_everywhere(bool expected) {
  return std::ranges::all_of(
      std::array{kIsCarried<T>, kIsCarried<T[2]>, kIsCarried<std::array<T, 2>>,
                 kIsCarried<AfterArray<T>>, kIsCarried<AfterArray<T[2][3]>>,
                 kIsCarried<AfterArray<AfterArray<T>[2]>>, kIsCarried<Derived<T[2]>>,
                 kIsCarried<Private<T>>, kIsCarried<Constructed<T>>},
      [expected](bool is_carried) { return is_carried == expected; });
}

static_assert(is_carried_everywhere<int>(true));
static_assert(is_carried_everywhere<bool>(true));
static_assert(is_carried_everywhere<double>(true));
static_assert(is_carried_everywhere<std::byte>(true));
static_assert(is_carried_everywhere<std::complex<float>>(true));
static_assert(is_carried_everywhere<std::chrono::duration<double>>(true));
static_assert(kIsCarried<sockaddr_in6> && kIsCarried<BesideUnion<std::int64_t>>);

// Their bytes would mean nothing to the peer, and would tell it where things are in memory.
static_assert(is_carried_everywhere<const char*>(false));
static_assert(is_carried_everywhere<void (*)()>(false));
static_assert(is_carried_everywhere<int in_addr::*>(false));
static_assert(is_carried_everywhere<std::string>(false));
static_assert(is_carried_everywhere<std::string_view>(false));
static_assert(is_carried_everywhere<std::span<const int>>(false));
static_assert(is_carried_everywhere<std::string::iterator>(false));
static_assert(!kIsCarried<BesideUnion<char*>>);

// Which of their bytes are in use is known only at run time.
union Uneven {
  char small;
  std::uint64_t large;
};
static_assert(is_carried_everywhere<Uneven>(false));
static_assert(is_carried_everywhere<std::optional<int>>(false));
static_assert(is_carried_everywhere<std::variant<char, int>>(false));

struct Padded {
  char small;
  double real;
  bool flag;
};

void fill(Padded& padded) {
  padded.small = 'a';
  padded.real = 0.1;
  padded.flag = true;
}

// Sets the same members in an object of all ones and in one of all zeros. The first must be sent
// as the bytes of the second.
template <typename T, typename Fill>
void check_padding_is_zero(Fill fill_members) {
  const auto filled_over = [&](int background) {
    auto object = std::make_unique<T>();
    std::memset(static_cast<void*>(object.get()), background, sizeof(T));
    fill_members(*object);
    return object;
  };
  const std::unique_ptr<T> dirty = filled_over(0xff);
  const std::unique_ptr<T> clean = filled_over(0);
  const Bytes expected = std::as_bytes(std::span(clean.get(), 1));
  REQUIRE(!std::ranges::equal(std::as_bytes(std::span(dirty.get(), 1)), expected));

  std::vector<std::byte> buffer(1 + TrivialCodec::size(*dirty), std::byte{0xee});
  const std::span unaligned = std::span(buffer).subspan(1);
  TrivialCodec::encode(*dirty, unaligned);
  CHECK(std::ranges::equal(unaligned, expected));
}

}  // namespace

TEST_CASE("TrivialCodec sends zeros between and after members") {
  check_padding_is_zero<Padded>(fill);
  check_padding_is_zero<Constructed<float>>([](auto& object) {
    object.tag = 'a';
    object.member = 0.1F;
  });
  check_padding_is_zero<Derived<char>>([](auto& object) {
    std::ranges::fill(object.name, 'n');
    object.member = 'a';
    object.more = -1;
  });
}

TEST_CASE("TrivialCodec keeps the members around an array of padded structs") {
  struct Table {
    char before;
    Padded rows[11];
    int after;
  };
  check_padding_is_zero<Table>([](Table& table) {
    table.before = 'b';
    std::ranges::for_each(table.rows, fill);
    table.after = -1;
  });
}

TEST_CASE("TrivialCodec finds the padding of a large type") {
  struct Block {
    char kind;
    float samples[100'000];
    char last;
  };
  check_padding_is_zero<Block>([](Block& block) {
    block.kind = block.last = 'k';
    std::ranges::fill(block.samples, 0.1F);
  });
}

TEST_CASE("TrivialCodec sends zeros for the unused bytes of an x87 long double") {
  if (std::numeric_limits<long double>::digits != 64) return;
  check_padding_is_zero<long double>([](long double& number) { std::memset(&number, 0x81, 10); });
}

TEST_CASE("TrivialCodec clears the unused bits beside bit-fields, or refuses them") {
  struct Flags {
    unsigned low : 3;
    unsigned high : 7;
  };
#ifdef __clang__
  STATIC_REQUIRE(!kIsCarried<Flags>);
#else
  check_padding_is_zero<Flags>([](Flags& flags) {
    flags.low = 5;
    flags.high = 127;
  });
#endif
}

}  // namespace rpc::test::codec
