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
class EchoClient {
 public:
  EchoClient(Transport& transport, Route server, const EchoLoad& load) : transport_(transport) {
    const std::size_t frame = transport.info().max_datagram_bytes;
    const bool is_bulk = load.message_bytes > frame;
    const std::size_t room =
        std::clamp<std::size_t>(transport.info().rx_capacity_packets / 2, 4, 128);
    const std::size_t train = is_bulk ? room / 4 : 1;
    window_ = is_bulk ? 4 : std::min<std::size_t>(load.in_flight, room);
    body_.resize(std::min(load.message_bytes, frame));
    last_ = body_;
    last_.front() = static_cast<std::byte>(is_bulk ? Wanted::kReceipt : Wanted::kEcho);
    for (std::size_t index = 1; index <= window_ * train; ++index) {
      packets_.push_back({server, index % train == 0 ? last_ : body_, {}, {}});
    }
    bytes_per_trip_ = is_bulk ? train * frame : 2 * load.message_bytes;
    bytes_per_call_ = is_bulk ? load.message_bytes : bytes_per_trip_;
    is_timed_ = window_ == 1;
  }

  Tally run_for(Duration length, const std::stop_token& stop) {
    const std::size_t train = packets_.size() / window_;
    Tally tally;
    const Time start = wall_time();
    Time now = start;
    for (Time sent = now; now - start < length && !stop.stop_requested(); now = wall_time()) {
      // There is no retransmission. After a loss stalls the window, it simply starts again.
      if (now - sent > std::chrono::milliseconds(20)) outstanding_ = unsent_ = 0;
      if (unsent_ == 0 && outstanding_ < window_) {
        unsent_ = (window_ - std::exchange(outstanding_, window_)) * train;
        sent = now;
      }
      if (unsent_ > 0) unsent_ -= transport_.send(std::span(packets_).last(unsent_), now);
      const std::size_t answers = transport_.receive(now).packets.size();
      if (answers > 0 && is_timed_) tally.latency.record(wall_time() - sent);
      outstanding_ -= std::min(outstanding_, answers);
      tally.payload_bytes += answers * bytes_per_trip_;
    }
    tally.elapsed = now - start;
    tally.completed = tally.payload_bytes / bytes_per_call_;
    return tally;
  }

 private:
  Transport& transport_;
  std::vector<std::byte> body_;
  std::vector<std::byte> last_;
  std::vector<TxPacket> packets_;
  std::size_t window_;
  std::size_t bytes_per_trip_;
  std::size_t bytes_per_call_;
  bool is_timed_;
  std::size_t outstanding_ = 0;
  std::size_t unsent_ = 0;
};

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

Tally measure_echoes(Transport& transport, const std::string& address, const EchoLoad& load,
                     const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    transport.receive(wall_time());
    const std::optional<Route> server = value_or_throw(transport.resolve(address, wall_time()));
    if (!server) continue;
    EchoClient client(transport, *server, load);
    client.run_for(load.warmup, stop);
    return client.run_for(load.measured, stop);
  }
  return {};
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
