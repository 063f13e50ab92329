#include "benchmarks/rpc-bench/cluster/messages.h"

#include <stdexcept>
#include <tuple>
#include <type_traits>

#include "report/report.h"

namespace rpc::bench {
namespace {

// Converts to any type. An aggregate has as many members as it can be initialized with these.
struct AnyMember {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <typename T, typename... Members>
constexpr std::size_t count_members() {
  if constexpr (requires { T{Members{}..., AnyMember{}}; }) {
    return count_members<T, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

// A struct is encoded as the array of its members, so none can be forgotten. Names would triple the
// size of a record, which can list a million sessions. A struct whose number of members has no line
// here does not compile.
template <typename T>
auto members_of([[maybe_unused]] T& value) {
  constexpr std::size_t kCount = count_members<std::remove_const_t<T>>();
#define RPC_TIE_IF(count, ...)       \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    return std::tie(__VA_ARGS__);    \
  }
  if constexpr (kCount == 0) return std::tie();
  RPC_TIE_IF(1, a)
  RPC_TIE_IF(2, a, b)
  RPC_TIE_IF(3, a, b, c)
  RPC_TIE_IF(4, a, b, c, d)
  RPC_TIE_IF(5, a, b, c, d, e)
  RPC_TIE_IF(6, a, b, c, d, e, f)
  RPC_TIE_IF(8, a, b, c, d, e, f, g, h)
  RPC_TIE_IF(12, a, b, c, d, e, f, g, h, i, j, k, l)
  RPC_TIE_IF(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
#undef RPC_TIE_IF
}

template <typename T>
concept Plain =
    std::is_scalar_v<T> || std::is_same_v<T, std::string> || std::is_same_v<T, SettingTexts>;
template <typename T>
concept Alternatives = std::is_same_v<T, Value> || std::is_same_v<T, Message>;

template <typename T>
Json pack(const T& value) {
  Json list = Json::array();
  if constexpr (Plain<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, Duration>) {
    return value.count();
  } else if constexpr (Alternatives<T>) {
    list.push_back(value.index());
    std::visit([&](const auto& held) { list.push_back(pack(held)); }, value);
  } else if constexpr (std::is_same_v<T, Counters>) {
    for (const CounterSpec& spec : counter_specs()) list.push_back(value.*spec.field);
  } else if constexpr (std::is_same_v<T, Histogram>) {
    for (const Histogram::Bucket& bucket : value.buckets()) {
      list.push_back(pack((bucket.lowest + bucket.highest) / 2));
      list.push_back(bucket.count);
    }
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& item : value) list.push_back(pack(item));
  } else {
    std::apply([&](auto&... member) { (list.push_back(pack(member)), ...); }, members_of(value));
  }
  return list;
}

template <std::size_t Index = 0, typename Variant>
void hold_alternative(Variant& value, std::size_t index) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw std::runtime_error("unknown kind of message");
  } else if (index == Index) {
    value.template emplace<Index>();
  } else {
    hold_alternative<Index + 1>(value, index);
  }
}

template <typename T>
void unpack(const Json& json, T& value) {
  [[maybe_unused]] std::size_t next = 0;
  if constexpr (Plain<T>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, Duration>) {
    value = Duration(json.get<std::int64_t>());
  } else if constexpr (Alternatives<T>) {
    hold_alternative(value, json.at(0).get<std::size_t>());
    std::visit([&](auto& held) { unpack(json.at(1), held); }, value);
  } else if constexpr (std::is_same_v<T, Counters>) {
    for (const CounterSpec& spec : counter_specs()) unpack(json.at(next++), value.*spec.field);
  } else if constexpr (std::is_same_v<T, Histogram>) {
    for (; next < json.size(); next += 2) {
      value.record(Duration(json.at(next).get<std::int64_t>()),
                   json.at(next + 1).get<std::uint64_t>());
    }
  } else if constexpr (std::ranges::range<T>) {
    for (const Json& item : json) unpack(item, value.emplace_back());
  } else {
    std::apply([&](auto&... member) { (unpack(json.at(next++), member), ...); }, members_of(value));
  }
}

}  // namespace

std::string encode(const Message& message) { return to_json_text(pack(message), -1); }

Message decode(std::string_view text) {
  Message message;
  unpack(Json::parse(text), message);
  return message;
}

Greeting decode_greeting(std::string_view text) {
  Greeting greeting;
  unpack(Json::parse(text).at(1), greeting);
  return greeting;
}

}  // namespace rpc::bench
