#include <librpc/transport.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "benchmarks/rpc-bench/cluster/switchboard.h"
#include "benchmarks/rpc-bench/run/baseline.h"
#include "benchmarks/rpc-bench/run/member_thread.h"
#include "benchmarks/rpc-bench/run/placement.h"

namespace rpc::bench {
namespace {

// The first byte of a datagram is what it asks for.
enum class Wanted : std::uint8_t { kNothing, kEcho, kReceipt };

Time wall_time() { return Time(WallClock::now().time_since_epoch()); }

template <typename T>
T value_or_throw(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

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

  Tally run_for(Duration length, const std::atomic<bool>& must_end) {
    const std::size_t train = packets_.size() / window_;
    Tally tally;
    const Time start = wall_time();
    Time now = start;
    for (Time sent = now; now - start < length && !must_end; now = wall_time()) {
      // Nothing is resent, so a lost datagram is made up for by starting the window again.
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

void serve_echoes(Transport& transport, const std::atomic<bool>& must_end) {
  std::vector<TxPacket> answers;
  while (!must_end) {
    const Time now = wall_time();
    answers.clear();
    for (const RxPacket& packet : transport.receive(now).packets) {
      const auto wanted =
          packet.data.empty() ? Wanted::kNothing : static_cast<Wanted>(packet.data[0]);
      if (wanted == Wanted::kNothing) continue;
      const Bytes answer = wanted == Wanted::kEcho ? packet.data : packet.data.first(1);
      answers.push_back({transport.route_of(packet), answer, {}, {}});
    }
    for (std::span<const TxPacket> left = answers; !left.empty() && !must_end;) {
      left = left.subspan(transport.send(left, now));
    }
  }
}

class EchoThread : public MemberThread {
 public:
  EchoThread(const Assignment& job, int thread)
      : job_(job),
        is_server_(job.setup.process == 0 && thread == 0),
        is_client_(job.setup.process == 1 && thread == 0) {
    if (is_server_ || is_client_) transport_ = open_bare_transport(job.settings_for(thread));
    job.announce(thread, transport_ ? transport_->info().address : job.setup.address);
    if (is_server_) start([this] { serve_echoes(*transport_, must_end_); });
  }

  ~EchoThread() override { join(); }

  void order(std::shared_ptr<const Message> order) override {
    Stage stage = Stage::kDrained;
    if (const auto* connect = std::get_if<message::Connect>(&*order)) {
      server_address_ = connect->addresses.front();
      stage = Stage::kConnected;
    } else if (std::holds_alternative<message::Start>(*order)) {
      if (is_client_) return start([this] { measure(); });
      stage = Stage::kMeasured;
    }
    job_.launcher.send(message::Reached{stage});
  }

  std::optional<ThreadRecord> finish() override {
    join();
    return record_;
  }

 private:
  template <typename Body>
  void start(Body body) {
    thread_ = std::thread([this, body] {
      try {
        take_seat(job_.config, job_.setup.seats.front());
        body();
      } catch (const std::exception& error) {
        job_.report_failure(std::string("the baseline failed: ") + error.what());
      }
    });
  }

  void join() {
    must_end_ = true;
    if (thread_.joinable()) thread_.join();
  }

  void measure() {
    std::optional<Route> server;
    while (!server) {
      if (must_end_) return;
      transport_->receive(wall_time());
      server = value_or_throw(transport_->resolve(server_address_, wall_time()));
    }
    const EchoLoad load(job_.plan);
    EchoClient client(*transport_, *server, load);
    client.run_for(load.warmup, must_end_);
    record_.tally = client.run_for(load.measured, must_end_);
    job_.launcher.send(message::Reached{Stage::kMeasured});
  }

  const Assignment& job_;
  const bool is_server_;
  const bool is_client_;
  std::unique_ptr<Transport> transport_;
  std::string server_address_;
  ThreadRecord record_;
  std::atomic<bool> must_end_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<MemberThread> start_echo_thread(const Assignment& job, int thread) {
  return std::make_unique<EchoThread>(job, thread);
}

}  // namespace rpc::bench
