#include "tests/fuzz/datagram_target.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lib/packet/security_policy.h"
#include "librpc/log.h"
#include "librpc/rpc.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/mock_transport.h"
#include "tests/fuzz/plan.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/tls_peer.h"
#include "tests/support/credentials.h"
#include "tests/support/fake_direct.h"
#include "tests/support/lent_memory.h"

namespace rpc::test::fuzz {
namespace {

using namespace std::chrono_literals;

enum Method : MethodId { kEcho, kHold, kAnswerLarge, kDrop, kThrow };

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

/// Memory that is lent starts with one value in all of its bytes, and no script sends so many.
bool is_filled(const Body& body) {
  const Buffer bytes = contents_of(body);
  return std::ranges::search_n(bytes, 64, LentMemory::kUnwritten).empty();
}

bool is_sealed(wire::Kind kind) {
  return kind == wire::Kind::kData || kind == wire::Kind::kAck || kind == wire::Kind::kClose;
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
    Options options = tight_options(script_.byte());
    options.settings.merge(shared_credentials(detail::to_string(plan_.security)));
    endpoint_ = Endpoint::create(options, fabric_.wrap(std::move(transport))).value();
    // An endpoint accepts sessions once it has been asked for its address.
    if (plan_.role != Role::kAcceptor) std::ignore = endpoint_->address();
    serve();
  }

  void play() {
    introduce();
    while (!script_.has_ended()) step();
    wire_->is_full = false;
    run_for(0s);
    held_.clear();
    while (!opened_.empty()) finish_stream();
    streams_.clear();
    run_for(10s);
    const std::string misuse = memory_.audit();
    require(misuse.empty(), misuse.c_str());
    require(are_bodies_filled_, "a body has no part that never arrived");
    require(!fabric_.has_exposure_changed, "memory is held for as long as it is exposed");
    const Counters counters = endpoint_->counters();
    require(counters.open_sessions == 0, "a silent peer's session is freed");
    require(counters.pending_calls + counters.pending_requests == 0, "no call is left");
    require(counters.buffers_in_use + counters.receive_budget_used_bytes == 0, "no memory is left");
    for (const Call& call : calls_) require(call.completions == 1, "a call ends exactly once");
    const std::uint64_t achieved =
        counters.sessions_connected + counters.requests_handled + counters.calls_succeeded;
    require(achieved == 0 || is_authentic(),
            "a peer that has proved nothing gets no session or call");
  }

 private:
  struct Call {
    CallId id;
    int completions = 0;
    Buffer response_buffer;
  };

  /// Whether the endpoint may believe what the script sends.
  bool is_authentic() const {
    return !plan_.seals() || (plan_.is_trusted && tls_ && tls_->has_keys());
  }

  /// A run has one key exchange, with the link that was last heard of when it is first needed.
  TlsPeer& tls() {
    using Side = detail::TlsSession::Role;
    if (!tls_) {
      tls_.emplace(detail::to_string(plan_.security), plan_.is_trusted,
                   forger_.is_initiator() ? Side::kClient : Side::kServer, forger_.crypto_header());
    }
    return *tls_;
  }

  void serve() {
    const auto echo = [this](Request request) {
      if (!request.metadata().empty()) request.response_metadata() = request.metadata();
      are_bodies_filled_ &= is_filled(request.body());
      if (!request.body().empty()) request.response_body() = request.body();
      if (const auto stream = request.stream()) stream->write(request.payload()).IgnoreError();
      request.respond(request.payload());
    };
    const auto place = [this](const IncomingBody& body) -> absl::StatusOr<Destination> {
      const std::uint8_t choice = script_.byte();
      if (choice % 8 == 7) return absl::NotFoundError("");
      return memory_.destination(choice % 8 == 6 ? body.size / 2 : body.size, 100 + choice);
    };
    endpoint_->serve(kEcho, echo, {.place_body = place});
    endpoint_->serve(kHold, [this](Request request) {
      if (const auto stream = request.stream()) streams_.push_back(*stream);
      held_.push_back(std::move(request));
    });
    endpoint_->serve(kAnswerLarge, [](Request request) { request.respond(Buffer(3000)); });
    endpoint_->serve(kDrop, [](const Request&) {});
    endpoint_->serve(kThrow, [](const Request&) { throw std::runtime_error("as planned"); });
    endpoint_->on_session_event([this](const SessionEvent& event) {
      if (event.kind == SessionEvent::Kind::kConnected) session_ = event.session;
    });
    endpoint_->authorize_sessions([this](const PeerIdentity&) { return is_welcome_; });
  }

  void introduce() {
    using Kind = wire::Kind;
    if (plan_.role == Role::kStranger) return;
    if (plan_.role != Role::kInitiator) session_ = endpoint_->connect("peer");
    run_for(10us);
    if (plan_.role == Role::kBeingCalled) return;
    const bool initiates = plan_.role == Role::kInitiator;
    for (const Kind kind :
         {initiates ? Kind::kHello : Kind::kChallenge, initiates ? Kind::kOpen : Kind::kAccept}) {
      deliver(Forger::padded(forger_.sound_handshake(kind)));
      run_for(10us);
    }
    if (!plan_.finishes_handshake) return;
    for (int flight = 0; plan_.seals() && flight < 2; ++flight) {
      for (const Buffer& datagram : tls().advance(forger_.sound_confirmation())) deliver(datagram);
      run_for(10us);
    }
    deliver(sealed(data_packet(forger_.sound_header(), {})));
    run_for(10us);
    require(session_.state() == SessionState::kConnected, "a sound handshake opens a session");
  }

  void step() {
    const std::uint8_t choice = script_.byte();
    const auto sender = static_cast<std::uint8_t>(choice >> 7);
    if ((choice & 0x10) == 0) {
      ordinary_step(choice, sender);
    } else {
      rarer_step(choice, sender);
    }
    // Otherwise the next step shares this one's pass.
    if ((choice & 0x40) == 0) run_for(0s);
  }

  void ordinary_step(std::uint8_t choice, std::uint8_t sender) {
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
        deliver(sealed(forger_.any_close_or_reset()), sender);
        break;
      case 9:
      case 10:
        deliver(sealed(forger_.any_ack()), sender);
        break;
      case 11:
        deliver(sealed(forger_.any_path_message()), sender);
        break;
      case 12:
        for (Buffer& piece : forger_.any_pieces_of(sealed(forger_.any_data_packet()))) {
          deliver(std::move(piece), sender);
        }
        break;
      default:
        deliver(sealed(forger_.any_data_packet()), sender, (choice & 0x20) != 0);
    }
  }

  void rarer_step(std::uint8_t choice, std::uint8_t sender) {
    switch (choice % 16) {
      case 0:
      case 1:
        return deliver(forger_.any_crypto_packet(), sender);
      case 2:
        is_welcome_ = !is_welcome_;
        return;
      case 3:
        kept_.push_back(sealed(forger_.any_data_packet()));
        return;
      case 4:
      case 5:
        if (!kept_.empty()) deliver(kept_[script_.byte() % kept_.size()], sender);
        return;
      case 15:
        return endpoint_->drain(script_.byte() * 50us);
      default:
        plan_.seals() ? sealed_step(choice, sender) : transfer_step(choice);
    }
  }

  void transfer_step(std::uint8_t choice) {
    const bool is_own_call = (choice & 0x20) != 0;
    switch (choice % 16) {
      case 6:
        for (Buffer& packet : forger_.any_fragments(any_key(is_own_call), is_own_call)) {
          deliver(std::move(packet));
        }
        return;
      case 7:
      case 8:
      case 9:
        return deliver(forger_.any_transfer_packet(any_key(is_own_call), kPeersOffer));
      case 10:
        return call_with_body();
      case 11:
        return is_own_call && !opened_.empty() ? finish_stream() : open_stream();
      case 12:
        return change_direct_transfers();
      default:
        if (!streams_.empty()) use_stream(streams_[script_.byte() % streams_.size()]);
    }
  }

  wire::CallKey any_key(bool is_own_call) {
    const std::uint8_t choice = script_.byte();
    if (!is_own_call || own_keys_.empty()) return wire::make_key(choice % 2, 1 + choice / 2 % 4);
    return own_keys_.rbegin()[static_cast<std::ptrdiff_t>(choice % own_keys_.size())];
  }

  void change_direct_transfers() {
    const std::uint8_t choice = script_.byte();
    fabric_.min_bytes = 300;
    fabric_.delay = [choice] { return choice % 4 * 300us; };
    fabric_.fails = [choice](DirectFault fault) {
      return choice / 32 == 1 + static_cast<int>(fault);
    };
  }

  void call_with_body() {
    Call& call = calls_.emplace_back();
    const Body body = memory_.body(Buffer(script_.byte() % 51 * 100), 100);
    const Destination destination = memory_.destination(script_.byte() * 20, 333);
    const auto id = session_.call(kEcho, Bytes(), {.body = &body, .response_body = &destination},
                                  [this, &call](const Response& response) {
                                    ++call.completions;
                                    are_bodies_filled_ &= is_filled(response.body());
                                  });
    if (!id.ok()) return calls_.pop_back();
    call.id = *id;
  }

  void open_stream() {
    const absl::StatusOr<ClientStream> stream = session_.open_stream(kEcho);
    if (stream.ok()) streams_.push_back(opened_.emplace_back(*stream));
  }

  void finish_stream() {
    opened_.back().finish([&call = calls_.emplace_back()](const Response&) { ++call.completions; });
    opened_.pop_back();
  }

  void use_stream(const Stream& stream) {
    const std::uint8_t choice = script_.byte();
    if (choice == 0xff) return stream.cancel();
    if (choice % 2 == 0) return stream.write(Buffer(choice * 23)).IgnoreError();
    // Copying lets a sanitizer check the message.
    while (const std::optional<Bytes> message = stream.try_read()) joined({}, *message);
  }

  void sealed_step(std::uint8_t choice, std::uint8_t sender) {
    switch (choice % 16) {
      case 6:
      case 7:
      case 8:
        return deliver_flight(tls().advance(forger_.sound_confirmation()), sender);
      case 9:
        return deliver_flight(tls().advance(forger_.any_confirmation()), sender);
      case 10:
        return deliver_flight(tls().resend(), sender);
      case 11:
      case 12:
        return deliver_forged(forger_.any_close_or_reset(), sender);
      case 13:
        return deliver_forged(forger_.any_ack(), sender);
      default:
        return deliver_forged(forger_.any_data_packet(), sender);
    }
  }

  /// The datagram as a sound peer would send it. A Reset has its proof in place of a seal.
  Buffer sealed(Buffer datagram) {
    datagram.resize(std::min<std::size_t>(datagram.size(), forger_.plaintext_bytes()));
    const bool is_reset = decode<wire::Kind>(datagram) == wire::Kind::kReset;
    return plan_.seals() && !is_reset ? tls().seal(datagram) : datagram;
  }

  /// Bits are flipped and not set, because TLS makes different bytes in each run.
  void flip_bit(std::span<std::byte> bytes) {
    std::byte& place = bytes[script_.byte() % bytes.size()];
    place ^= std::byte{1} << script_.byte() % 8;
  }

  void deliver_flight(std::vector<Buffer> datagrams, std::uint8_t sender) {
    for (Buffer& datagram : datagrams) {
      const int fate = script_.byte() % 8;
      if (fate == 6) flip_bit(datagram);
      if (fate != 7) deliver(std::move(datagram), sender);
    }
  }

  /// Sends the datagram with its seal broken, cut or left off, in a pass of its own.
  void deliver_forged(const Buffer& plaintext, std::uint8_t sender) {
    const auto header = decode<wire::PacketHeader>(plaintext);
    const bool is_reset = header.kind == wire::Kind::kReset &&
                          same_bytes(Bytes(plaintext).subspan(sizeof(header)), Forger::kResetProof);
    if (!is_reset && !is_sealed(header.kind)) return;
    Buffer forged = sealed(plaintext);
    const Bytes payload = Bytes(forged).subspan(sizeof(header));
    const int manner = script_.byte() % 3;
    if (manner == 0 && !is_reset) {
      forged = packet(header, Bytes(plaintext).subspan(sizeof(header)));
    } else if (manner == 1) {
      forged = packet(header, payload.first(script_.byte() % payload.size()));
    } else {
      // Another kind could be one that needs no seal, and a proof does not cover its header.
      flip_bit(std::span(forged).subspan(is_reset ? sizeof(header) : sizeof(wire::Kind)));
    }
    run_for(0s);
    const std::uint64_t before = dropped_packets();
    deliver(std::move(forged), sender);
    run_for(0s);
    require(dropped_packets() == before + 1, "a forged packet is dropped");
  }

  std::uint64_t dropped_packets() const {
    const Counters counters = endpoint_->counters();
    return counters.unauthenticated_packets + counters.malformed_packets + counters.stray_packets;
  }

  void call() {
    Call& call = calls_.emplace_back();
    const Buffer payload(script_.byte() * 20);
    call.response_buffer.resize(script_.byte() * 10);
    CallOptions options{.response_buffer = call.response_buffer};
    if (const std::uint8_t timeout = script_.byte(); timeout != 0) options.timeout = timeout * 50us;
    // Half of the calls have metadata, which may be longer than a packet.
    const Metadata metadata{{"k", std::string(call.response_buffer.size(), 'v')}};
    if (call.response_buffer.size() % 20 != 0) options.metadata = &metadata;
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
    const auto kind = decode<wire::Kind>(datagram);
    for (const Frame& frame :
         frames_of(plan_.seals() && is_sealed(kind) ? opened(datagram) : datagram)) {
      const bool starts_call = frame.header.type == wire::FrameType::kRequest ||
                               frame.header.type == wire::FrameType::kRequestWithMetadata ||
                               frame.header.type == wire::FrameType::kRequestFragment;
      if (starts_call) own_keys_.push_back(wire::CallKey{frame.header.key});
    }
    forger_.overhear(datagram);
    has_accepted_ = has_accepted_ || kind == wire::Kind::kAccept;
    if (kind == wire::Kind::kCrypto) {
      require(plan_.seals(), "an endpoint with no credentials runs no TLS");
      tls().receive(datagram);
    }
    // TLS may send more than it gets, but only to an address that has returned its cookie.
    if (kind != wire::Kind::kCrypto || !has_accepted_) bytes_sent_ += datagram.size();
    require(
        plan_.role != Role::kStranger || session_ != Session() || bytes_sent_ <= bytes_delivered_,
        "a stranger gets no more than it sent");
  }

  Buffer opened(Bytes datagram) {
    require(is_authentic(), "a peer that has proved nothing gets no packet of a session");
    std::optional<Buffer> plaintext = tls().open(datagram);
    require(plaintext.has_value(), "a session's packets are sealed with its key");
    const auto counter = decode<std::uint64_t>(datagram.last(sizeof(std::uint64_t)));
    require(std::exchange(last_counter_, counter) < counter, "a nonce never repeats");
    return *std::move(plaintext);
  }

  /// It names memory of the script's, which the endpoint can read.
  static constexpr FakeFabric::Offer kPeersOffer = 1;

  Script script_;
  LentMemory memory_;
  Buffer peers_memory_ = Buffer(6000);
  /// The endpoint offers no direct transfer until the script says so.
  FakeFabric fabric_{.min_bytes = ~std::size_t{0},
                     .exposed = {{kPeersOffer, {{peers_memory_, std::nullopt}}}},
                     .last_offer = kPeersOffer};
  Plan plan_ = Plan::from(script_.byte());
  Forger forger_{script_, plan_.security};
  std::optional<TlsPeer> tls_;
  /// Packets that can be sent late, or more than once.
  std::vector<Buffer> kept_;
  std::uint64_t last_counter_ = 0;
  /// It is checked at the end, since the endpoint catches what a handler throws.
  bool are_bodies_filled_ = true;
  bool is_welcome_ = true;
  bool has_accepted_ = false;
  std::deque<Call> calls_;
  std::deque<Request> held_;
  /// Those of the calls that the endpoint has made.
  std::vector<wire::CallKey> own_keys_;
  std::vector<Stream> streams_;
  /// The streams that it has opened, and has yet to finish.
  std::vector<ClientStream> opened_;
  Session session_;
  std::size_t bytes_delivered_ = 0;
  std::size_t bytes_sent_ = 0;
  MockTransport* wire_ = nullptr;
  std::optional<Endpoint> endpoint_;
};

}  // namespace
}  // namespace rpc::test::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // A machine's openssl.cnf can change what TLS offers, and so the sizes of its packets.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
  rpc::set_logger(nullptr);
  rpc::test::fuzz::Run(std::as_bytes(std::span(data, size))).play();
  return 0;
}
