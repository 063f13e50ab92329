#include "benchmarks/rpc-bench/cluster/messages.h"

#include <stdexcept>
#include <tuple>
#include <type_traits>

#include "report/report.h"

namespace rpc::bench {
namespace {

// A struct is encoded as the array of these members. Names would triple the size of a record, which
// can list a million sessions.
template <typename T>
constexpr std::tuple<> kMembers;

// clang-format off
template <> constexpr std::tuple kMembers<Pinning>{&Pinning::cpu, &Pinning::is_shared};
template <> constexpr std::tuple kMembers<Greeting>{
    &Greeting::process, &Greeting::processes, &Greeting::nonce, &Greeting::proofs,
    &Greeting::refusal};
template <> constexpr std::tuple kMembers<Hello>{
    &Hello::workload, &Hello::settings, &Hello::machine, &Hello::hostname, &Hello::cpus,
    &Hello::refusal};
template <> constexpr std::tuple kMembers<Setup>{
    &Setup::workload, &Setup::settings, &Setup::process, &Setup::threads, &Setup::is_one_host,
    &Setup::is_baseline, &Setup::host, &Setup::port};
template <> constexpr std::tuple kMembers<Advance>{&Advance::stage, &Advance::addresses, &Advance::drain};
template <> constexpr std::tuple kMembers<Reached>{&Reached::stage, &Reached::thread_index, &Reached::address};
template <> constexpr std::tuple kMembers<Failure>{&Failure::reason, &Failure::is_gone};
template <> constexpr std::tuple kMembers<End>{&End::errors};
template <> constexpr std::tuple kMembers<Fact>{&Fact::name, &Fact::value};
template <> constexpr std::tuple kMembers<Setting>{&Setting::name, &Setting::value, &Setting::source};
template <> constexpr std::tuple kMembers<Sample>{&Sample::index, &Sample::tally, &Sample::rss_bytes};
template <> constexpr std::tuple kMembers<Tally>{
    &Tally::elapsed, &Tally::completed, &Tally::payload_bytes, &Tally::failed, &Tally::corrupted,
    &Tally::duplicated, &Tally::latency, &Tally::rtt, &Tally::counters, &Tally::offered,
    &Tally::refused, &Tally::missed_deadline};
template <> constexpr std::tuple kMembers<SessionStats>{
    &SessionStats::max_datagram_bytes, &SessionStats::max_message_bytes, &SessionStats::slots,
    &SessionStats::max_window_bytes, &SessionStats::cc, &SessionStats::window_bytes,
    &SessionStats::rate_gbps, &SessionStats::smoothed_rtt, &SessionStats::min_rtt,
    &SessionStats::rate_limited, &SessionStats::window_limited, &SessionStats::grant_limited,
    &SessionStats::bytes_sent, &SessionStats::retransmissions};
template <> constexpr std::tuple kMembers<SessionRecord>{
    &SessionRecord::peer, &SessionRecord::accepted, &SessionRecord::payload_bytes,
    &SessionRecord::stats};
template <> constexpr std::tuple kMembers<CpuWait>{&CpuWait::ready, &CpuWait::throttled};
template <> constexpr std::tuple kMembers<ThreadRecord>{
    &ThreadRecord::cpu, &ThreadRecord::cpu_numa_node, &ThreadRecord::memory_numa_node,
    &ThreadRecord::shares_cpu, &ThreadRecord::cpu_wait, &ThreadRecord::traffic,
    &ThreadRecord::tally, &ThreadRecord::calls_made, &ThreadRecord::requests_served,
    &ThreadRecord::address, &ThreadRecord::settings, &ThreadRecord::facts, &ThreadRecord::sessions,
    &ThreadRecord::calls_unanswered, &ThreadRecord::calls_are_deferred};
template <> constexpr std::tuple kMembers<ProcessRecord>{
    &ProcessRecord::id, &ProcessRecord::host, &ProcessRecord::build, &ProcessRecord::peak_rss_bytes,
    &ProcessRecord::threads};
// clang-format on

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
    std::apply([&](auto... member) { (list.push_back(pack(value.*member)), ...); }, kMembers<T>);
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
    std::apply([&](auto... member) { (unpack(json.at(next++), value.*member), ...); }, kMembers<T>);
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
