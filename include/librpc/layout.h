// Compile-time inspection of a type's layout, for `TrivialCodec`. It is not part of the API.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <ranges>
#include <type_traits>

namespace rpc::detail {

template <typename T>
struct BytesOf {
  unsigned char at[sizeof(T)];
};

// A constant expression cannot bit-cast bytes to an object if any member, even a private one, is a
// pointer, a reference or a union. Clang rejects bit-fields too, and GCC 12 overlooks pointers in
// arrays. Each compiler needs its own formulation to accept a type with no constexpr constructor.
#ifdef __clang__
template <typename T>
concept MadeOfNumbers =
    requires { typename std::bool_constant<(void(__builtin_bit_cast(T, BytesOf<T>{})), true)>; };
#else
template <typename T>
constexpr bool make_from_bytes() {
  [[maybe_unused]] const union {
    // A plain member would crash GCC 12 if `T` is an anonymous union.
    T objects[1];
    char literal;
  } made{{__builtin_bit_cast(T, BytesOf<T>{})}};
  return true;
}

template <typename T>
concept MadeOfNumbers = requires { typename std::bool_constant<make_from_bytes<T>()>; };
#endif

template <typename T>
constexpr bool is_self_contained();

/// Initialises a member of any type.
struct AnyMember {
  template <typename Member>
  operator Member() const;  // NOLINT(google-explicit-constructor): that is its purpose.
};

/// Initialises a member of any self-contained type, and fails for other types. The failing
/// conversion is private, because if it were deleted or missing, brace elision would go on to try
/// the member's own first member.
struct SelfContainedMember {
  template <typename Member>
  operator Member() const;  // NOLINT(google-explicit-constructor)

 private:
  template <typename Member>
    requires(!is_self_contained<Member>())
  operator Member() const;  // NOLINT(google-explicit-constructor)
};

// These macros test each of an aggregate's first 64 bases and members, after skipping each earlier
// one with `{}`. Only `{}` skips a whole array, and no parameter pack can expand to it, so macros
// are needed.
// clang-format off
#define LIBRPC_SKIP_4 {}, {}, {}, {},
#define LIBRPC_SKIP_16 LIBRPC_SKIP_4 LIBRPC_SKIP_4 LIBRPC_SKIP_4 LIBRPC_SKIP_4
#define LIBRPC_TRY_1(...) \
  (requires { T{__VA_ARGS__ AnyMember()}; } && !requires { T{__VA_ARGS__ SelfContainedMember()}; })
#define LIBRPC_TRY_2(...) LIBRPC_TRY_1(__VA_ARGS__) || LIBRPC_TRY_1(__VA_ARGS__ {},)
#define LIBRPC_TRY_4(...) LIBRPC_TRY_2(__VA_ARGS__) || LIBRPC_TRY_2(__VA_ARGS__ {}, {},)
#define LIBRPC_TRY_8(...) LIBRPC_TRY_4(__VA_ARGS__) || LIBRPC_TRY_4(__VA_ARGS__ LIBRPC_SKIP_4)
#define LIBRPC_TRY_16(...) \
  LIBRPC_TRY_8(__VA_ARGS__) || LIBRPC_TRY_8(__VA_ARGS__ LIBRPC_SKIP_4 LIBRPC_SKIP_4)
#define LIBRPC_TRY_32(...) LIBRPC_TRY_16(__VA_ARGS__) || LIBRPC_TRY_16(__VA_ARGS__ LIBRPC_SKIP_16)
template <typename T>
concept HasRefusedMember = LIBRPC_TRY_32() || LIBRPC_TRY_32(LIBRPC_SKIP_16 LIBRPC_SKIP_16);
// clang-format on
#undef LIBRPC_SKIP_4
#undef LIBRPC_SKIP_16
#undef LIBRPC_TRY_1
#undef LIBRPC_TRY_2
#undef LIBRPC_TRY_4
#undef LIBRPC_TRY_8
#undef LIBRPC_TRY_16
#undef LIBRPC_TRY_32

/// Whether no pointer can be detected in a `T`, and its padding can be located.
template <typename T>
constexpr bool is_self_contained() {
  if constexpr (!std::is_trivially_copyable_v<T> || std::ranges::borrowed_range<T>) {
    return false;
  } else if constexpr (std::is_array_v<T>) {
    return is_self_contained<std::remove_extent_t<T>>();
  } else if constexpr (std::is_aggregate_v<T>) {
    // Unions and bit-fields are harmless if they leave no bit unused, as in `in6_addr`. Neither a
    // union nor an assignable type can hold a reference.
    constexpr bool kIsFull = std::has_unique_object_representations_v<T> &&
                             (std::is_union_v<T> || std::is_copy_assignable_v<T>);
    return !HasRefusedMember<T> && (kIsFull || MadeOfNumbers<T>);
  } else {
    return MadeOfNumbers<T>;
  }
}

template <typename T>
concept SelfContained = is_self_contained<T>();

#ifdef __clang__
// `bit_cast` cannot return an array, but can return a struct that holds one.
template <typename T>
struct Boxed {
  T value;
};

// In a constant expression, a byte that was cast from padding has no value.
template <typename T>
constexpr std::array<bool, sizeof(T)> find_padding(const Boxed<T>& object) {
  // Whole blocks without padding are skipped, to stay within the compiler's limit on constexpr
  // steps.
  constexpr std::size_t kBlockBytes = 256;
  const auto bytes = __builtin_bit_cast(BytesOf<T>, object);
  std::array<bool, sizeof(T)> is_padding{};
  for (std::size_t start = 0; start < sizeof(T); start += kBlockBytes) {
    const std::size_t size = std::min(kBlockBytes, sizeof(T) - start);
    if (__builtin_constant_p(__builtin_memcmp(bytes.at + start, bytes.at + start, size))) continue;
    for (std::size_t index = start; index < start + size; ++index) {
      is_padding[index] = !__builtin_constant_p(bytes.at[index]);
    }
  }
  return is_padding;
}

// In a constant expression, an object with no constexpr constructor can be read only by the
// initialiser that creates it. So one initialiser both creates the sample and inspects it.
template <typename T>
struct Layout {
  Boxed<T> sample;
  std::array<bool, sizeof(T)> is_padding;
};
template <typename T>
inline constinit const Layout<T> kLayout{__builtin_bit_cast(Boxed<T>, BytesOf<T>{}),
                                         find_padding(kLayout<T>.sample)};
#endif

/// Copies `value` to `out` with its padding zeroed. `out` must have room for a `T`, and may be
/// unaligned.
template <SelfContained T>
void copy_with_zero_padding(const T& value, std::byte* out) {
  if constexpr (std::has_unique_object_representations_v<T>) {
    std::memcpy(out, &value, sizeof(T));
  } else {
#ifdef __clang__
    const auto* bytes = reinterpret_cast<const std::byte*>(&value);
    for (std::size_t index = 0; index < sizeof(T); ++index) {
      out[index] = kLayout<T>.is_padding[index] ? std::byte{0} : bytes[index];
    }
#else
    // Outside a union, GCC 12 clears the wrong bytes around an array of padded structs.
    union Copy {
      T value;
    };
    alignas(T) std::byte copy[sizeof(T)];
    std::memcpy(copy, &value, sizeof(T));
    __builtin_clear_padding(reinterpret_cast<Copy*>(copy));
    std::memcpy(out, copy, sizeof(T));
#endif
  }
}

}  // namespace rpc::detail
