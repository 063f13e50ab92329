// The echo of --baseline on a bare librpc transport. Process 0 echoes, and process 1 sends.
#include <librpc/transport.h>

#include <thread>

#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/run/member.h"

namespace rpc::bench {
namespace {

// The first byte of a datagram says which reply it wants.
enum class Wanted : std::uint8_t { kNothing, kEcho, kReceipt };

Time wall_time() { return Time(WallClock::now().time_since_epoch()); }

std::unique_ptr<Transport> open_bare_transport(const SettingTexts& texts) {
  Settings settings = value_or_throw(Settings::load(setting_specs(), texts, false));
  const auto driver =
      std::ranges::find(transport_drivers(), texts.at("transport"), &TransportDriver::name);
  return value_or_throw(driver->open(texts.at("address"), settings));
}

// Keeps a window of round trips going. For small messages each is one datagram and its echo; for
// large ones it is a train of full datagrams and a one-byte receipt.
Tally measure_echoes(Transport& transport, const std::string& address, const EchoLoad& load,
                     const std::stop_token& stop) {
  std::optional<Route> server;
  while (!server) {
    if (stop.stop_requested()) return {};
    transport.receive(wall_time());
    server = value_or_throw(transport.resolve(address, wall_time()));
  }
  const std::size_t frame = transport.info().max_datagram_bytes;
  const bool is_bulk = load.message_bytes > frame;
  const auto room = std::clamp<std::size_t>(transport.info().rx_capacity_packets / 2, 4, 128);
  const std::size_t train = is_bulk ? room / 4 : 1;
  const std::size_t window = is_bulk ? 4 : std::min<std::size_t>(load.in_flight, room);
  const std::size_t bytes_per_trip = is_bulk ? train * frame : 2 * load.message_bytes;
  const std::vector<std::byte> body(std::min(load.message_bytes, frame));
  std::vector<std::byte> last = body;
  last.front() = static_cast<std::byte>(is_bulk ? Wanted::kReceipt : Wanted::kEcho);
  std::vector<TxPacket> packets;
  for (std::size_t index = 1; index <= window * train; ++index) {
    packets.push_back({*server, index % train == 0 ? last : body, {}, {}});
  }

  Tally tally;
  std::size_t outstanding = 0;
  std::size_t unsent = 0;
  for (const Duration length : {load.warmup, load.measured}) {
    tally = {};
    const Time start = wall_time();
    Time now = start;
    for (Time sent = now; now - start < length && !stop.stop_requested(); now = wall_time()) {
      // There is no retransmission. After a loss stalls the window, it simply starts again.
      if (now - sent > std::chrono::milliseconds(20)) outstanding = unsent = 0;
      if (unsent == 0 && outstanding < window) {
        unsent = (window - std::exchange(outstanding, window)) * train;
        sent = now;
      }
      if (unsent > 0) unsent -= transport.send(std::span(packets).last(unsent), now);
      const std::size_t answers = transport.receive(now).packets.size();
      if (answers > 0 && window == 1) tally.latency.record(wall_time() - sent);
      outstanding -= std::min(outstanding, answers);
      tally.payload_bytes += answers * bytes_per_trip;
    }
    tally.elapsed = now - start;
  }
  tally.completed = tally.payload_bytes / (is_bulk ? load.message_bytes : bytes_per_trip);
  return tally;
}

void serve_echoes(Transport& transport, const std::stop_token& stop) {
  std::vector<TxPacket> answers;
  while (!stop.stop_requested()) {
    const Time now = wall_time();
    answers.clear();
    for (const RxPacket& packet : transport.receive(now).packets) {
      const auto wanted =
          packet.data.empty() ? Wanted::kNothing : static_cast<Wanted>(packet.data[0]);
      if (wanted == Wanted::kNothing) continue;
      const Bytes answer = wanted == Wanted::kEcho ? packet.data : packet.data.first(1);
      answers.push_back({transport.route_of(packet), answer, {}, {}});
    }
    for (std::span<const TxPacket> left = answers; !left.empty() && !stop.stop_requested();) {
      left = left.subspan(transport.send(left, now));
    }
  }
}

}  // namespace

void run_bare_echo(Member& member) {
  const bool is_server = member.setup.process == 0;
  const bool is_client = member.setup.process == 1;
  const auto threads = static_cast<int>(member.setup.threads.size());
  const auto transport =
      is_server || is_client ? open_bare_transport(member.settings_for(0)) : nullptr;
  // The coordinator waits for every thread of the plan, so the process answers for all of them.
  for (int thread = 0; thread < threads; ++thread) {
    member.announce(thread, transport ? transport->info().address : ":0");
  }
  const auto reach = [&](Stage stage) {
    for (int thread = 0; thread < threads; ++thread) member.launcher.send(Reached{stage});
  };

  std::string server_address;
  ThreadRecord record;
  const auto echo = [&](const std::stop_token& stop) {
    try {
      member.pin(0);
      if (is_server) return serve_echoes(*transport, stop);
      record.tally = measure_echoes(*transport, server_address, EchoLoad(member.plan), stop);
      reach(Stage::kMeasured);
    } catch (const std::exception& error) {
      member.launcher.send(Failure{std::string("the baseline failed: ") + error.what()});
    }
  };
  std::jthread thread = is_server ? std::jthread(echo) : std::jthread();
  while (const std::optional<Advance> order = member.next_order()) {
    if (order->stage == Stage::kConnected) server_address = order->addresses.front();
    if (order->stage == Stage::kMeasured && is_client) {
      thread = std::jthread(echo);
    } else {
      reach(order->stage);
    }
  }
  // Assigning stops the thread and joins it.
  thread = {};
  member.report({record});
}

}  // namespace rpc::bench
