#include "tests/fuzz/datagram_target.h"

#include <deque>
#include <memory>
#include <stdexcept>
#include <utility>

#include "librpc/log.h"
#include "librpc/rpc.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/mock_transport.h"
#include "tests/fuzz/script.h"

namespace rpc::test::fuzz {
namespace {

using namespace std::chrono_literals;

enum class Role : std::uint8_t { kStranger, kBeingCalled, kInitiator, kAcceptor };
enum Method : MethodId { kEcho, kHold, kAnswerLarge, kDrop, kThrow };

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

Options tight_options(std::uint8_t choice) {
  static const std::vector<CongestionAlgorithm> kAlgorithms = builtin_congestion_algorithms();
  return {.cc = kAlgorithms[choice % kAlgorithms.size()].name,
          .max_message_bytes = 6000,
          .peer_timeout_ms = 100,
          .settings = {{"hugepages", "off"},
                       {"idle_timeout_ms", "4000"},
                       {"receive_budget_bytes", "8000"},
                       {"stall_eviction_ms", "5"},
                       {"max_sessions", "3"},
                       {"max_pending_requests", "6"},
                       {"max_inbound_slots", "8"}},
          .read_environment = false};
}

class Run {
 public:
  explicit Run(Bytes input) : script_(input) {
    auto transport = std::make_unique<MockTransport>();
    wire_ = transport.get();
    endpoint_ = Endpoint::create(tight_options(script_.byte()), std::move(transport)).value();
    serve();
  }

  void play() {
    introduce();
    while (!script_.has_ended()) step();
    wire_->is_full = false;
    run_for(0s);
    held_.clear();
    run_for(10s);
    const Counters counters = endpoint_->counters();
    require(counters.open_sessions == 0, "a silent peer's session is freed");
    require(counters.pending_calls + counters.pending_requests == 0, "no call is left");
    require(counters.buffers_in_use + counters.receive_budget_used_bytes == 0, "no memory is left");
    for (const Call& call : calls_) require(call.completions == 1, "a call ends exactly once");
  }

 private:
  struct Call {
    CallId id;
    int completions = 0;
    Buffer response_buffer;
  };

  void serve() {
    endpoint_->serve(kEcho, [](Request request) { request.respond(request.payload()); });
    endpoint_->serve(kHold, [this](Request request) { held_.push_back(std::move(request)); });
    endpoint_->serve(kAnswerLarge, [](Request request) { request.respond(Buffer(3000)); });
    endpoint_->serve(kDrop, [](const Request&) {});
    endpoint_->serve(kThrow, [](const Request&) { throw std::runtime_error("as planned"); });
    endpoint_->on_session_event([this](const SessionEvent& event) {
      if (event.kind == SessionEvent::Kind::kConnected) session_ = event.session;
    });
  }

  void introduce() {
    using Kind = wire::Kind;
    if (role_ == Role::kStranger) return;
    if (role_ != Role::kInitiator) session_ = endpoint_->connect("peer");
    run_for(10us);
    if (role_ == Role::kBeingCalled) return;
    const bool initiates = role_ == Role::kInitiator;
    for (const Kind kind :
         {initiates ? Kind::kHello : Kind::kChallenge, initiates ? Kind::kOpen : Kind::kAccept}) {
      deliver(Forger::padded(forger_.sound_handshake(kind)));
      run_for(10us);
    }
    deliver(data_packet(forger_.sound_header(), {}));
    run_for(10us);
    require(session_.state() == SessionState::kConnected, "a sound handshake opens a session");
  }

  void step() {
    const std::uint8_t choice = script_.byte();
    const auto sender = static_cast<std::uint8_t>(choice >> 7);
    switch (choice % 16) {
      case 0:
        deliver(script_.bytes(script_.byte()), sender);
        break;
      case 1:
        deliver(forger_.any_handshake(), sender);
        break;
      case 2:
        return run_for(Duration(1000 << (script_.byte() % 21)));
      case 3:
        call();
        break;
      case 4:
        if (!calls_.empty()) session_.cancel(calls_[script_.byte() % calls_.size()].id);
        break;
      case 5:
        if (held_.empty()) break;
        held_.front().respond(Buffer(script_.byte() * 25));
        held_.pop_front();
        break;
      case 6:
        session_.close();
        break;
      case 7:
        wire_->is_full = !wire_->is_full;
        break;
      case 8:
        deliver(forger_.any_close_or_reset(), sender);
        break;
      case 9:
      case 10:
        deliver(forger_.any_ack(), sender);
        break;
      default:
        deliver(forger_.any_data_packet(), sender, (choice & 0x20) != 0);
    }
    // Otherwise the next step shares this one's pass.
    if ((choice & 0x40) == 0) run_for(0s);
  }

  void call() {
    Call& call = calls_.emplace_back();
    const Buffer payload(script_.byte() * 20);
    call.response_buffer.resize(script_.byte() * 10);
    CallOptions options{.response_buffer = call.response_buffer};
    if (const std::uint8_t timeout = script_.byte(); timeout != 0) options.timeout = timeout * 50us;
    const auto id = session_.call(kEcho, payload, options, [&call](const Response& response) {
      ++call.completions;
      // Copying lets a sanitizer check the payload, and freeing catches later writes.
      call.response_buffer = joined({}, response.payload());
    });
    if (!id.ok()) return calls_.pop_back();
    call.id = *id;
  }

  void deliver(Buffer datagram, std::uint8_t sender = 0, bool is_marked = false) {
    datagram.resize(std::min<std::size_t>(datagram.size(), MockTransport::kDatagramBytes));
    datagram.shrink_to_fit();
    bytes_delivered_ += datagram.size();
    wire_->arrivals.push_back({std::move(datagram), sender, is_marked});
  }

  void run_for(Duration time) {
    const Time end = wire_->clock + time;
    for (int passes = 0; passes == 0 || wire_->clock < end; ++passes) {
      require(passes < 100'000, "the endpoint comes to rest");
      endpoint_->poll();
      for (const Buffer& datagram : std::exchange(wire_->sent, {})) inspect(datagram);
      wire_->clock +=
          std::clamp(end - wire_->clock, 0ns, std::max(endpoint_->prepare_to_wait(), 0ns));
    }
  }

  void inspect(const Buffer& datagram) {
    require(datagram.size() <= MockTransport::kDatagramBytes, "a datagram fits the transport");
    frames_of(datagram);
    forger_.overhear(datagram);
    bytes_sent_ += datagram.size();
    require(role_ != Role::kStranger || session_ != Session() || bytes_sent_ <= bytes_delivered_,
            "a stranger gets no more than it sent");
  }

  Script script_;
  Role role_ = static_cast<Role>(script_.byte() % 4);
  Forger forger_{script_};
  std::deque<Call> calls_;
  std::deque<Request> held_;
  Session session_;
  std::size_t bytes_delivered_ = 0;
  std::size_t bytes_sent_ = 0;
  MockTransport* wire_ = nullptr;
  std::optional<Endpoint> endpoint_;
};

}  // namespace
}  // namespace rpc::test::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rpc::set_logger(nullptr);
  rpc::test::fuzz::Run(std::as_bytes(std::span(data, size))).play();
  return 0;
}
