#include "tests/scenarios/cast.h"

#include <initializer_list>
#include <string>

namespace rpc::test::scenarios {
namespace {

sim::HostOptions any_host(Stage& stage) {
  Dice& dice = stage.dice;
  return {.mtu = dice.chance(0.1) ? 284 : stage.network_options.mtu,
          .rx_ring_packets = dice.one_of({16U, 128U, 4096U}),
          .tx_queue_packets = dice.one_of({1U, 16U, 128U, 128U}),
          .packet_cost = dice.one_of<Duration>({25ns, 25ns, 2us}),
          .has_rx_timestamps = dice.chance(0.7)};
}

/// Returns whether it chose a value for the setting.
bool maybe_set(Dice& dice, Options& options, double chance, const char* name,
               std::initializer_list<std::int64_t> values) {
  if (!dice.chance(chance)) return false;
  options.settings[name] = std::to_string(dice.one_of(values));
  return true;
}

Options any_options(Stage& stage, std::int64_t max_message_bytes) {
  Dice& dice = stage.dice;
  const std::int64_t timeout_ms = stage.peer_timeout / 1ms;
  Options options{.cc = any_controller(dice),
                  .max_message_bytes = max_message_bytes,
                  .peer_timeout_ms = timeout_ms,
                  .settings = {{"hugepages", "off"}},
                  .read_environment = false};
  const auto vary = [&](double chance, const char* name, std::initializer_list<std::int64_t> to) {
    maybe_set(dice, options, chance, name, to);
  };
  vary(0.3, "packing", {0});
  vary(0.6, "slots", {1, 2, 8});
  vary(0.5, "receive_window_bytes", {1024, 8000, 50'000});
  vary(0.5, "unscheduled_bytes", {0, 1000, 1'000'000});
  vary(0.6, "receive_budget_bytes", {max_message_bytes, 2 * max_message_bytes});
  vary(0.6, "stall_eviction_ms", {1, 10});
  vary(0.3, "min_probe_timeout_us", {10, 100});
  vary(0.25, "idle_timeout_ms", {2 * timeout_ms});
  return options;
}

}  // namespace

std::string any_controller(Dice& dice) {
  static const std::vector<CongestionAlgorithm> kAlgorithms = builtin_congestion_algorithms();
  return dice.pick(kAlgorithms).name;
}

std::optional<std::uint64_t> Member::setting(const std::string& name) const {
  const auto found = options.settings.find(name);
  if (found == options.settings.end()) return std::nullopt;
  return std::stoull(found->second);
}

void Member::stall(Duration time, FaultLog& faults) {
  const Time from = now();
  host.stall(time);
  free_since = now();
  faults.add({.kind = FaultKind::kPause, .host = address(), .from = from, .until = free_since});
}

Member any_member(Stage& stage, std::int64_t max_message_bytes) {
  const sim::HostOptions host = any_host(stage);
  Member member{stage.network(), stage.network().add_host(host),
                any_options(stage, max_message_bytes)};
  constexpr std::uint32_t kReceiveBurst = 32;
  member.busy_pass = (kReceiveBurst + host.tx_queue_packets) * host.packet_cost;
  stage.count("cc " + *member.options.cc);
  stage.note(member.address(), ": mtu=", *host.mtu, " rx_ring=", host.rx_ring_packets,
             " tx_queue=", host.tx_queue_packets);
  return member;
}

void lower_some_bounds(Stage& stage, Member& member, FaultLog& faults) {
  const auto lower = [&](const char* name, std::initializer_list<std::int64_t> to) {
    return maybe_set(stage.dice, member.options, 0.05, name, to);
  };
  lower("max_pending_calls", {2, 8});
  lower("max_pending_requests", {2, 8});
  if (lower("max_sessions", {2, 8})) {
    faults.add({.kind = FaultKind::kSessionLimit, .host = member.address()});
  }
  lower("max_inbound_slots", {0, 16});
}

}  // namespace rpc::test::scenarios
