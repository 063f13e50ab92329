// Malformed, truncated, replayed and stray datagrams, from strangers and from connected peers.
#include <algorithm>
#include <set>
#include <utility>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"
#include "tests/support/captured_log.h"

namespace rpc::test::behaviour {
namespace {

std::uint64_t dropped_by(const Node& node) {
  const Counters counters = node.counters();
  return counters.malformed_packets + counters.stray_packets + counters.duplicate_packets;
}

/// All that a session sends from its Hello to its Close.
std::vector<Sent> record_a_session(Testbed& bed) {
  const std::deque<Sent>& sent = bed.capture();
  const Session session = bed.open();
  CHECK(bed.echoes(session, 20));
  CHECK(bed.echoes(session, 2000));
  session.close();
  bed.network.run_for(100ms);
  bed.network.set_filter(nullptr);
  return {sent.begin(), sent.end()};
}

constexpr wire::CallKey kFirstKey = wire::make_key(0, 1);

/// For a call that found a slot at once.
wire::CallKey key_of(const Call& call) { return wire::CallKey{call.id.value}; }

Frame echo_request(std::uint16_t slot, std::uint64_t generation) {
  return RawPeer::request(slot, generation, kEcho, pattern(8));
}

TEST_CASE("noise is counted and dropped, and hardly logged") {
  Testbed bed;
  const Session session = bed.open();
  const CapturedLog log;
  for (std::size_t count = 0; count < 2000; ++count) {
    Buffer noise = pattern(count % 200, count);
    if (!noise.empty()) noise[0] = static_cast<std::byte>(count % 3 == 0 ? 0xb0 : count % 0xb0);
    bed.network.inject(*bed.client.host, *bed.server.host, noise);
    bed.network.run_for(1ms);
  }
  CHECK(dropped_by(bed.server) == 2000);
  const auto lines = std::ranges::count(log.text(), '\n');
  CHECK((lines >= 1 && lines <= 3));
  CHECK(bed.echoes(session));
}

TEST_CASE("no part of a truncated datagram is acted on") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  peer.connect();
  const Buffer whole = data_packet(peer.next_header(), {echo_request(0, 1), echo_request(1, 2)});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK(peer.exchange(Bytes(whole).first(size)).empty());
  }
  CHECK(bed.server.counters().malformed_packets == whole.size());
  CHECK(bed.server.handled == 0);
  peer.exchange(whole);
  CHECK(bed.server.handled == 2);
}

TEST_CASE("replayed datagrams run nothing again, during their session or after it") {
  Testbed bed;
  const std::deque<Sent>& sent = bed.capture();
  const Session session = bed.open();
  CHECK(bed.echoes(session, 20));
  CHECK(bed.echoes(session, 5000));
  const std::vector<Sent> old(sent.begin(), sent.end());
  const auto replay = [&] {
    for (const Sent& copy : old) bed.network.inject(*copy.from, *copy.to, copy.data);
    bed.check_nothing_left();
  };
  replay();
  replay();
  CHECK(bed.server.counters().duplicate_packets > 0);
  CHECK(bed.server.counters().open_sessions == 1);
  CHECK(bed.echoes(session));

  session.close();
  bed.network.run_for(1s);
  replay();
  CHECK(bed.server.handled == 3);
  CHECK(bed.server.events.size() == 2);
  CHECK(bed.server.counters().open_sessions == 0);
}

// An Ack shares its numbers with the messages that move a session to a new address, so accepting
// an old one would let those be replayed too.
TEST_CASE("a replayed Ack is dropped") {
  Testbed bed;
  const std::deque<Sent>& sent = bed.capture();
  CHECK(bed.echoes(bed.open(), 100'000));
  bed.network.run_for(10ms);
  std::uint64_t acks = 0;
  for (const Sent& copy : std::vector(sent.begin(), sent.end())) {
    if (copy.to != bed.server.host || decode<wire::Kind>(copy.data) != wire::Kind::kAck) continue;
    bed.network.inject(*copy.from, *copy.to, copy.data);
    ++acks;
  }
  bed.network.run_for(1ms);
  REQUIRE(acks > 0);
  CHECK(bed.server.counters().duplicate_packets == acks);
}

TEST_CASE("a request that is repeated in new packets runs once, also after its slot is forgotten") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  peer.connect();
  const std::uint16_t slot = GENERATE(0, 3);
  peer.send({echo_request(slot, 1)});
  peer.send({echo_request(slot, 1)});
  if (slot != 0) peer.send({{{.type = wire::FrameType::kFloor, .key = kFirstKey}}});
  peer.idle_for(3s);
  peer.send({echo_request(slot, 1)});
  CHECK(bed.server.handled == 1);
  CHECK(bed.server.counters().duplicate_requests == 2);
}

TEST_CASE("without the token, nobody can inject into a session, close it or reset it") {
  Testbed bed;
  const std::deque<Sent>& sent = bed.capture();
  const Session session = bed.open();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.run_for(50ms);
  const std::vector<Sent> seen(sent.begin(), sent.end());

  // The forger has the addresses, the session and the packet numbers right, and 63 of 64 bits.
  for (const Sent& model : seen) {
    auto header = decode<wire::PacketHeader>(model.data);
    if (header.kind != wire::Kind::kData) continue;
    const std::uint64_t token = header.token;
    header.number += 5;
    for (int bit = 0; bit < 64; ++bit) {
      header.token = token ^ (std::uint64_t{1} << bit);
      header.kind = wire::Kind::kData;
      const Frame response{{.type = wire::FrameType::kResponse, .key = key_of(call)}};
      bed.network.inject(*model.from, *model.to,
                         data_packet(header, {echo_request(9, 9), response}));
      for (const wire::Kind kind : {wire::Kind::kAck, wire::Kind::kClose, wire::Kind::kReset}) {
        header.kind = kind;
        bed.network.inject(*model.from, *model.to, data_packet(header, {}));
        bed.network.inject(*model.to, *model.from, data_packet(header, {}));
      }
      bed.network.run_for(20us);
    }
  }
  CHECK(bed.server.handled + bed.client.handled == 1);
  CHECK(call.completions == 0);
  bed.server.held.front().respond();
  CHECK(bed.finish(call) == kSuccess);
}

TEST_CASE("without the nonce, nobody can answer a handshake") {
  Testbed bed;
  bed.server.host->stall(1ms);
  const std::deque<Sent>& sent = bed.capture();
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  bed.network.run_for(10us);
  auto forged = decode<wire::Handshake>(sent.at(0).data);
  forged.nonce ^= 1;
  forged.cause = static_cast<std::uint8_t>(Cause::kOverloaded);
  for (const wire::Kind kind : {wire::Kind::kChallenge, wire::Kind::kAccept, wire::Kind::kRefuse}) {
    forged.kind = kind;
    bed.network.inject(*bed.server.host, *bed.client.host, RawPeer::padded(forged));
  }
  CHECK(bed.finish(call) == kSuccess);
  CHECK(dropped_by(bed.client) >= 3);
}

TEST_CASE("a session that has no token yet takes no packet for its own") {
  Testbed bed;
  bed.server.host->stall(1ms);
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  bed.network.run_for(10us);
  const std::uint64_t token = GENERATE(std::uint64_t{0}, ~std::uint64_t{0});
  for (const wire::Kind kind :
       {wire::Kind::kData, wire::Kind::kAck, wire::Kind::kClose, wire::Kind::kReset}) {
    bed.network.inject(*bed.server.host, *bed.client.host,
                       packet({.kind = kind, .token = token}, {}));
  }
  CHECK(bed.finish(call) == kSuccess);
}

TEST_CASE("only a sender that receives at its address takes a place, and only one") {
  Testbed bed({.server = {{"max_sessions", "2"}}});
  RawPeer peer(bed, bed.server);
  wire::Handshake open;
  for (int count = 0; count < 100; ++count) open = peer.prepare_open();
  CHECK(RawPeer(bed, bed.server).exchange(RawPeer::padded(open)).empty());
  open.cookie ^= 1;
  CHECK(peer.exchange(RawPeer::padded(open)).empty());

  open.cookie ^= 1;
  const std::vector<Buffer> accept = peer.exchange(RawPeer::padded(open));
  CHECK(decode<wire::Kind>(accept.at(0)) == wire::Kind::kAccept);
  CHECK((peer.exchange(RawPeer::padded(open)) == accept));
  const Session first = bed.open();

  // A handshake that goes no further expires unreported.
  bed.network.run_for(11s);
  CHECK(bed.echoes(bed.open()));
  CHECK(bed.server.events.size() == 2);
}

TEST_CASE("a stranger never gets more bytes back than it sent, and no reply is answered") {
  Testbed bed;
  RawPeer stranger(bed, bed.server);
  std::vector<Buffer> samples;
  for (Sent& sent : record_a_session(bed)) samples.push_back(std::move(sent.data));
  samples.push_back(RawPeer::padded(stranger.prepare_open()));
  samples.push_back(encode(wire::Handshake{.version = 9}));

  std::set<wire::Kind> kinds_of_reply;
  for (const Buffer& sample : samples) {
    for (const std::size_t size : {1UL, 15UL, 16UL, 31UL, 32UL, 63UL, 64UL, 200UL, sample.size()}) {
      const Bytes cause = Bytes(sample).first(std::min(size, sample.size()));
      std::size_t reply_bytes = 0;
      std::vector<Buffer> replies = stranger.exchange(cause);
      for (Buffer& late : stranger.receive(10s)) replies.push_back(std::move(late));
      for (const Buffer& reply : replies) {
        reply_bytes += reply.size();
        kinds_of_reply.insert(decode<wire::Kind>(reply));
        CHECK(stranger.exchange(reply).empty());
      }
      CHECK(reply_bytes <= cause.size());
    }
  }
  CHECK(kinds_of_reply == std::set{wire::Kind::kReset, wire::Kind::kChallenge, wire::Kind::kAccept,
                                   wire::Kind::kRefuse});
}

TEST_CASE("a handshake with impossible limits opens nothing") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  const auto is_accepted = [&](auto change) {
    wire::Handshake open = peer.prepare_open();
    change(open.limits);
    return decode<wire::Kind>(peer.exchange(RawPeer::padded(open)).at(0)) == wire::Kind::kAccept;
  };
  CHECK_FALSE(is_accepted([](wire::Limits& limits) { limits.max_datagram_bytes = 64; }));
  CHECK_FALSE(is_accepted([](wire::Limits& limits) { limits.window_bytes = 0; }));
  CHECK_FALSE(is_accepted([](wire::Limits& limits) { limits.window_packets = 0; }));
  CHECK(is_accepted([](wire::Limits&) {}));
}

TEST_CASE("a connected peer's impossible frames are counted, and reach no handler") {
  using Type = wire::FrameType;
  const auto fragment = [](std::uint32_t message_bytes, std::uint32_t index, std::size_t bytes) {
    return Frame{{.type = Type::kRequestFragment, .key = wire::make_key(0, 1)},
                 joined(encode(wire::FragmentHeader{{message_bytes}, index}), pattern(bytes))};
  };
  const std::size_t full = wire::fragment_bytes(wire::max_payload_bytes(RawPeer::kDatagramBytes));
  constexpr std::uint16_t kTooLongHead = 0xffff;
  const auto frame_of = [](Type type, Buffer body = {}) {
    return Frame{{.type = type, .key = kFirstKey}, std::move(body)};
  };
  const std::vector<std::pair<const char*, Frame>> cases{
      {"unknown type", frame_of(Type{99})},
      {"slot out of range", echo_request(1024, 1)},
      {"short request header", frame_of(Type::kRequest, pattern(5))},
      {"missing fragment header", frame_of(Type::kRequestFragment)},
      {"index past the end", fragment(5000, 4, full)},
      {"index that overflows", fragment(5000, 0xffffffff, full)},
      {"short fragment", fragment(5000, 0, full - 1)},
      {"long last fragment", fragment(5000, 3, full)},
      {"message over the limit", fragment(0xffffffff, 0, full)},
      {"short grant", frame_of(Type::kResponseGrant, pattern(3))},
      {"short error", frame_of(Type::kError, pattern(2))},
      {"error that is a success", frame_of(Type::kError, encode(wire::ErrorHeader{}))},
      {"error that lacks its payloads",
       frame_of(Type::kError, encode(wire::ErrorHeader{.code = 1, .payload_bytes = 4}))},
      {"error whose payload is cut short",
       frame_of(Type::kError, joined(encode(wire::ErrorHeader{.code = 1, .payload_bytes = 4}),
                                     encode(wire::PayloadHeader{.value_bytes = 1})))},
      {"short announcement", frame_of(Type::kAnnounce, pattern(8))},
      {"announcement of nothing", frame_of(Type::kAnnounce, encode(wire::Announcement{}))},
      {"announcement over the limit",
       frame_of(Type::kAnnounce, encode(wire::Announcement{.shape = {0xffffffff}}))},
      {"request that lacks its metadata header", frame_of(Type::kRequestWithMetadata, pattern(11))},
      {"request whose metadata is cut short",
       frame_of(Type::kRequestWithMetadata,
                joined(encode(wire::RequestHeader()), encode(wire::MetadataHeader{1})))},
      {"response that lacks its metadata header", frame_of(Type::kResponseWithMetadata)},
      {"response whose metadata is cut short",
       frame_of(Type::kResponseWithMetadata, encode(wire::MetadataHeader{1}))},
      {"announcement of too long a head",
       frame_of(Type::kAnnounce,
                encode(wire::Announcement{.shape = {.head_bytes = kTooLongHead}}))},
      {"fragment of too long a head",
       frame_of(Type::kRequestFragment,
                joined(encode(wire::FragmentHeader{.shape = {.head_bytes = kTooLongHead}}),
                       pattern(full)))},
      {"body of nothing",
       frame_of(Type::kAnnounce, encode(wire::Announcement{.shape = {0, 2, wire::kHasBody}}))},
      {"body with no head",
       frame_of(Type::kAnnounce, encode(wire::Announcement{.shape = {9, 0, wire::kHasBody}}))},
      {"header that is longer than its head",
       frame_of(Type::kRequestFragment,
                joined(encode(wire::FragmentHeader{
                           {9, 2, wire::kHasBody}, 0, wire::RequestHeader(kSink)}),
                       encode(std::uint16_t{1})))},
      {"short offer", frame_of(Type::kRequestOffer, pattern(7))},
      {"long pull", frame_of(Type::kResponsePull, pattern(8 + 65))},
      {"type after the last", frame_of(Type{static_cast<int>(Type::kCalleeCredit) + 1})},
      {"drain without a cause", frame_of(Type::kDrain)},
  };
  for (const auto& [name, frame] : cases) {
    INFO(name);
    Testbed bed;
    RawPeer peer(bed, bed.server);
    peer.connect();
    peer.send({frame});
    CHECK(bed.server.counters().malformed_packets == 1);
    CHECK(bed.server.handled == 0);
    CHECK(bed.server.counters().receive_budget_used_bytes == 0);
    CHECK(bed.echoes(bed.open()));
  }
}

TEST_CASE("a stream takes no data beyond its credit or its end, and no part of a message") {
  const auto data = [](std::uint64_t offset, std::size_t size, bool is_final = false) {
    return Frame{{.type = wire::FrameType::kCallerData, .key = kFirstKey},
                 joined(encode(wire::StreamOffset(offset, is_final)), Buffer(size))};
  };
  const std::vector<Frame> cases[] = {
      {data(16 << 10, 1)},
      {data(~std::uint64_t{0}, 8)},
      {data(0, 0, true), data(0, 4)},
      {data(8, 0, true), data(4, 0, true)},
      {{{.type = wire::FrameType::kCallerData, .key = kFirstKey}, pattern(7)}},
      {{{.type = wire::FrameType::kCallerCredit, .key = kFirstKey}, pattern(9)}},
      {data(0, 3, true)}};
  for (const std::vector<Frame>& frames : cases) {
    CAPTURE(&frames - cases);
    Testbed bed;
    RawPeer peer(bed, bed.server);
    peer.connect();
    peer.send({{{.type = wire::FrameType::kRequestWithMetadata, .key = kFirstKey},
                joined(encode(wire::RequestHeader(kHold)),
                       encode(wire::MetadataHeader{.flags = wire::kOpensStream}))}});
    const Stream stream = bed.server.held.at(0).stream().value();
    stream.read_each([](Bytes) { FAIL_CHECK("a message was read"); }, {});
    peer.send(frames);
    // The last one is a sound frame, which ends the stream within a message.
    const bool is_cut_short = &frames == std::end(cases) - 1;
    CHECK(bed.server.counters().malformed_packets == (is_cut_short ? 0 : 1));
    CHECK(absl::IsDataLoss(stream.status()) == is_cut_short);
  }
}

TEST_CASE("an error with a cause from a later release keeps its code and what ran") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  peer.connect();
  peer.send({});
  const Call& call = bed.start(bed.server.events.at(0).session, kEcho);
  peer.receive();
  const wire::ErrorHeader error{
      .code = static_cast<std::uint8_t>(absl::StatusCode::kUnauthenticated),
      .cause = Cause{200},
      .execution = Execution::kNotExecuted};
  peer.send({{{.type = wire::FrameType::kError, .key = key_of(call)}, encode(error)}});
  CHECK(bed.finish(call) == not_run(Cause::kOther));
  CHECK(call.status.code() == absl::StatusCode::kUnauthenticated);
}

TEST_CASE("a message cannot change its size, and a packet never sent cannot be acknowledged") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  peer.connect();
  peer.send({peer.fragment(0, 1, 2000, 0)});
  peer.send({peer.fragment(0, 1, 900'000, 100)});
  wire::PacketHeader header = peer.next_header();
  header.ack += 1000;
  peer.exchange(data_packet(header, {}));
  CHECK(bed.server.counters().malformed_packets == 2);
}

TEST_CASE("an acknowledgement with impossible ranges is counted, and the session carries on") {
  Testbed bed;
  RawPeer peer(bed, bed.server);
  peer.connect();
  wire::PacketHeader header = peer.next_header();
  header.kind = wire::Kind::kAck;
  peer.exchange(packet(header, pattern(5)));
  peer.exchange(packet(header, encode(wire::NumberRange{header.ack + 5, header.ack + 9})));
  CHECK(bed.server.counters().malformed_packets == 2);
  CHECK(peer.send({echo_request(0, 1)}).size() == 1);
}

TEST_CASE("a packet that is reflected to its sender is a stray") {
  Testbed bed;
  const Session session = bed.open();
  const std::deque<Sent>& sent = bed.capture();
  const Call& call = bed.start(session, kHold);
  bed.run_until_held(1);
  bed.network.partition(*bed.client.host, *bed.server.host);
  bed.network.inject(*bed.server.host, *bed.client.host, sent.at(0).data);
  bed.network.run_for(10us);
  CHECK(bed.client.counters().stray_packets == 1);
  CHECK(bed.client.handled == 0);
  CHECK(call.completions == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
