// Wire version 2, byte for byte. Once a version is released, peers rely on these bytes, so a change
// that fails here needs a new version or a feature bit, and not a new expectation.
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <string>

#include "tests/behaviour/bodies_bed.h"
#include "tests/behaviour/raw_peer.h"

namespace rpc::test::behaviour {
namespace {

// The dialogues take their time, and probes would change the numbers of later packets.
const SettingTexts kGoldenLimits{{"max_message_bytes", "65536"},
                                 {"min_probe_timeout_us", "10000"},
                                 {"receive_window_bytes", "16384"},
                                 {"unscheduled_bytes", "1408"},
                                 {"slots", "8"}};

// Window bytes and packets; datagram, message and unscheduled bytes; last slot; datagram offset;
// reserved.
const std::string kOwnLimits = " 00400000 1000 c005 00000100 80050000 0700 00 00";
const std::string kTheirLimits = " 00400000 .... c005 00000100 80050000 0700 2a 00";

/// Talks to an endpoint in hexadecimal. Spaces part the fields, "ab*3" repeats, and ".." stands for
/// any byte. "$name" is eight secret bytes, which are learned when they first arrive, and "~name"
/// is their complement.
class Dialogue {
 public:
  Dialogue(Testbed& bed, const Node& target) : peer(bed, target) {}

  void say(const std::string& fields) { hear(peer.exchange(bytes_of(fields))); }

  /// In a packet with a sound header.
  void say_frames(const std::string& fields) {
    hear(peer.exchange(packet(peer.next_header(), bytes_of(fields))));
  }

  void expect(const std::string& fields) {
    hear(peer.receive());
    std::string all;
    for (const std::string& datagram : heard_) all += datagram + '\n';
    INFO("expected " << fields << "\nheard " << all);
    const auto found =
        std::ranges::find_if(heard_, [&](auto& hex) { return matches(hex, fields); });
    REQUIRE(found != heard_.end());
    heard_.erase(heard_.begin(), found + 1);
  }

  void expect_frames(const std::string& fields) { expect("b0 ..*31 " + fields); }

  std::uint64_t secret(const std::string& name) const {
    return decode<std::uint64_t>(from_hex(secrets_.at(name)));
  }

  RawPeer peer;

 private:
  static std::string repeated(const std::string& field) {
    const std::size_t star = field.find('*');
    if (star == std::string::npos) return field;
    std::string digits;
    for (int count = std::stoi(field.substr(star + 1)); count != 0; --count) {
      digits += field.substr(0, star);
    }
    return digits;
  }

  static std::vector<std::string> split(const std::string& fields) {
    return absl::StrSplit(fields, ' ', absl::SkipEmpty());
  }

  std::string complement_of(const std::string& field) const {
    return to_hex(encode(~secret('$' + field.substr(1))));
  }

  static std::string to_hex(Bytes bytes) {
    return absl::BytesToHexString(std::string(as_text(bytes)));
  }

  Buffer bytes_of(const std::string& fields) const {
    std::string digits;
    for (const std::string& field : split(fields)) {
      digits += field[0] == '$' ? secrets_.at(field) : repeated(field);
    }
    return from_hex(digits);
  }

  bool matches(const std::string& hex, const std::string& fields) {
    std::map<std::string, std::string> learned = secrets_;
    std::string digits;
    for (const std::string& field : split(fields)) {
      const std::string next = hex.substr(std::min(digits.size(), hex.size()), 16);
      if (field[0] == '~') {
        digits += complement_of(field);
        continue;
      }
      digits += field[0] == '$' ? learned.emplace(field, next).first->second : repeated(field);
    }
    const auto fits = [](char wanted, char got) { return wanted == '.' || wanted == got; };
    if (!std::ranges::equal(digits, hex, fits)) return false;
    secrets_ = learned;
    return true;
  }

  void hear(const std::vector<Buffer>& datagrams) {
    for (const Buffer& datagram : datagrams) heard_.push_back(to_hex(datagram));
  }

  std::vector<std::string> heard_;
  std::map<std::string, std::string> secrets_;
};

// A handshake message: kind, version, cause, reserved; initiator's link; nonce; cookie; token;
// acceptor's link; optional and required features; time; limits.
// A packet header: kind; flags; length; link; token; number; acknowledgement; its delay; oldest;
// marks; cause.
// A frame header: type; flags; size; slot; generation.

TEST_CASE("golden datagrams: an acceptor's session, from Hello to Reset") {
  Testbed bed({.server = kGoldenLimits});
  Dialogue talk(bed, bed.server);
  talk.say("b3020000 07000000 1122334455667788 00*8 00*8 00*4 0000 0000 a1a2a3a4" + kOwnLimits);
  talk.expect("b4020000 07000000 1122334455667788 $cookie 00*8 00*4 0000 0000 a1a2a3a4" +
              kTheirLimits);
  talk.say("b5020000 07000000 1122334455667788 $cookie 00*8 00*4 0000 0000 70170000" + kOwnLimits +
           " 00*1408");
  talk.expect("b6020000 07000000 1122334455667788 00*8 $token 00000000 0000 0000 00*4" +
              kTheirLimits + " 00*1408");

  talk.say(
      "b0 01 3600 00000000 $token f0ffffff f0ffffff ffffffff f0ff 00 00"
      " 01 00 0a00 0300 010000000000 0100 ff*6 6869");
  talk.expect(
      "b0 00 2e00 07000000 ~token f0ffffff f1ffffff ........ f0ff 00 00"
      " 02 00 0200 0300 010000000000 6869");

  // The second packet is missing.
  talk.say("b0 01 2000 00000000 $token f2ffffff f1ffffff 00000000 f1ff 00 00");
  talk.expect("b8 00 2800 07000000 ~token f0ffffff f1ffffff ........ 0000 00 00 f2ffffff f3ffffff");

  talk.say("b1 01 2000 00000000 $token f0ffffff 00000000 ffffffff 0000 00 0a");
  talk.expect("b2 00 2000 00000000 $token 00000000 00000000 ffffffff 0000 00 00");
  CHECK(bed.server.counters().sessions_closed == 1);

  talk.say("b3030000 07000000 1122334455667788");
  talk.expect("b7021000 07000000 1122334455667788");
}

TEST_CASE("golden datagrams: an initiator's session, from Hello to Close") {
  Testbed bed({.client = kGoldenLimits});
  Dialogue talk(bed, bed.client);
  const Session session = bed.client->connect(talk.peer.host().address());
  talk.expect("b3020000 00000000 $nonce 00*8 00*8 00*4 0000 0000 ........" + kTheirLimits);
  talk.say("b4020000 00000000 $nonce c1*8 00*8 00*4 0000 0000 00*4" + kOwnLimits);
  talk.expect("b5020000 00000000 $nonce c1*8 00*8 00*4 0000 0000 ........" + kTheirLimits +
              " 00*1408");
  talk.say("b6020000 00000000 $nonce 00*8 d2*8 09000000 0000 0000 00*4" + kOwnLimits + " 00*1408");
  talk.expect("b0 01 2000 09000000 d2*8 f0ffffff f0ffffff ........ f0ff 00 00");

  session.close();
  talk.expect_frames("0b 00 0100 00*8 0a");
  talk.say("b8 00 2000 00000000 2d*8 f0ffffff f2ffffff 00000000 0000 00 00");
  talk.expect("b1 01 2000 09000000 d2*8 f0ffffff f0ffffff ffffffff 0000 00 0a");
}

TEST_CASE("golden datagrams: the first of two threads redirects every other Hello") {
  Testbed bed;
  bed.server.host->stop();
  REQUIRE_OK(
      must(bed.server.host->start_server({.threads = 2, .endpoint = {.settings = kGoldenLimits}}))
          ->start());
  Dialogue talk(bed, bed.server);
  talk.say("b3020000 07000000 11*8 00*8 00*8 00*4 0000 0000 a1a2a3a4" + kOwnLimits);
  talk.expect("b4020000 07000000 11*8 $cookie 00*8 00*4 0000 0000 a1a2a3a4" + kTheirLimits);
  talk.say("b3020000 08000000 22*8 00*8 00*8 00*4 0000 0000 a1a2a3a4" + kOwnLimits);
  talk.expect("bc020000 08000000 22*8 00*8 $group 48ee0000 0000 0000 a1a2a3a4" + kTheirLimits);
}

TEST_CASE("golden datagrams: an initiator follows a Redirect, and returns when it is refused") {
  Testbed bed({.client = kGoldenLimits});
  Dialogue talk(bed, bed.client);
  const Session session = bed.client->connect(talk.peer.host().address());
  talk.expect("b3020000 00000000 $first 00*8 00*8 00*4 0000 0000 ........" + kTheirLimits);
  talk.say("bc020000 00000000 $first 00*8 e3*8 6a7c0000 0000 0000 00*4" + kOwnLimits);
  talk.expect("b3020100 00000000 $second 00*8 e3*8 6a7c0000 0000 0000 ........" + kTheirLimits);
  talk.say("b7020b00 00000000 $second");
  talk.expect("b3020300 00000000 $third 00*8 e3*8 6a7c0000 0000 0000 ........" + kTheirLimits);
}

TEST_CASE("golden datagrams: a version 1 initiator is told which version is spoken here") {
  Testbed bed;
  Dialogue talk(bed, bed.server);
  talk.say(
      "b3010000 07000000 1122334455667788 00*8 00*8 00*4 0000 0000 a1a2a3a4"
      " c0050000 00000100 00400000 80050000 1000 0800");
  talk.expect("b7021000 07000000 1122334455667788");
  CHECK(bed.server.counters().sessions_refused == 1);
}

TEST_CASE("golden datagrams: a version 1 acceptor's refusal names both versions") {
  Testbed bed;
  Dialogue talk(bed, bed.client);
  const Session session = bed.client->connect(talk.peer.host().address());
  const Call& call = bed.start(session, kEcho);
  talk.expect("b3020000 00000000 $nonce ..*48");
  talk.say("b7011000 00000000 $nonce");
  CHECK(session.state() == SessionState::kFailed);
  CHECK(call.ending == not_run(Cause::kVersionMismatch));
  CHECK_THAT(message_of(call.status), has_text("version 1, and this library speaks 2"));
}

TEST_CASE("golden datagrams: the frames that a callee takes and sends") {
  Testbed bed({.server = kGoldenLimits});
  bed.server->serve(kSpare, [](Request request) { request.fail(absl::NotFoundError("no")); });
  Dialogue talk(bed, bed.server);
  talk.peer.connect();

  // A request has a method and a timeout, and an error has a code, a cause and what ran.
  talk.say_frames("01 00 0800 0100 010000000000 0500 ff*6");
  talk.expect_frames("03 00 0700 0100 010000000000 05 01 02 0000 6e6f");

  // A request with a second left, and then its cancellation.
  talk.say_frames("01 00 0900 0100 020000000000 0400 b2e60e000000 21");
  CHECK(bed.server.held.at(0).time_left().value() > 999ms);
  CHECK(bed.server.held[0].time_left().value() < 1s);
  CHECK(as_text(bed.server.held[0].payload()) == "!");
  talk.say_frames("08 00 0000 0100 020000000000");
  talk.expect_frames("03 00 0500 0100 020000000000 01 02 01 0000");
  bed.server.held.clear();

  // An echo of 2818 bytes. Shape, index, method and timeout precede each fragment. The request is
  // skewed for a datagram offset of 42: its three fragments of 960 share 22 bytes, and then 40. The
  // response has three of 944, of which the last two share 14.
  talk.say_frames(
      "04 00 d403 0200 030000000000 020b0000 0000 0800 00000000 0100 ff*6 aa*944 bb*16");
  talk.expect_frames("06 00 0800 0200 030000000000 03000000 00000000");
  talk.say_frames(
      "04 00 d403 0200 030000000000 020b0000 0000 0800 01000000 0100 ff*6 aa*6 bb*944 cc*10");
  talk.say_frames(
      "04 00 d403 0200 030000000000 020b0000 0000 0800 02000000 0100 ff*6 bb*30 cc*930");
  talk.expect_frames("05 00 c403 0200 030000000000 020b0000 00*4 00000000 0000 ff*6 aa*944");
  talk.say_frames("07 00 0800 0200 030000000000 03000000 01000000");
  talk.expect_frames("05 00 c403 0200 030000000000 020b0000 00*4 00000000 0000 ff*6 aa*944");
  talk.expect_frames("05 00 c403 0200 030000000000 020b0000 00*4 01000000 0000 ff*6 bb*944");
  talk.expect_frames("05 00 c403 0200 030000000000 020b0000 00*4 02000000 0000 ff*6 bb*14 cc*930");
  CHECK(bed.server.counters().buffers_in_use == 1);
  talk.say_frames("09 00 0000 0200 030000000000");
  CHECK(bed.server.counters().buffers_in_use == 0);

  talk.say_frames("0a 00 0000 0000 090000000000 01 00 0800 0100 090000000000 0100 ff*6");
  CHECK(bed.server.counters().duplicate_requests == 1);
  talk.say_frames("0b 00 0100 00*8 09");
  CHECK(cause_of(bed.server.events.at(0).session.status()) == Cause::kShuttingDown);
  CHECK(bed.server.counters().malformed_packets == 0);
}

TEST_CASE("golden datagrams: the frames that a caller takes and sends") {
  Testbed bed({.server = kGoldenLimits});
  Dialogue talk(bed, bed.server);
  talk.peer.connect();
  const Session session = bed.server.events.at(0).session;

  const Call& failed = bed.start(session, 0x1234, as_bytes("hi"), {.timeout = 0x100008000ns});
  talk.expect_frames("01 00 0a00 $first 3412 ..0040000000 6869");
  talk.say_frames("03 00 1000 $first 08 08 00 0700 0100 0200 75 7676 66756c6c");
  CHECK(failed.ending == not_run(Cause::kOverloaded));
  CHECK((failed.status.GetPayload("u") == "vv"));
  CHECK(failed.status.code() == absl::StatusCode::kResourceExhausted);

  const Call& large = bed.start(session, kEcho, Buffer(1500, std::byte{0xee}));
  talk.expect_frames("04 00 0403 $second dc050000 00*4 00000000 0100 ff*6 ee*752");
  talk.expect_frames("04 00 0403 $second dc050000 00*4 01000000 0100 ff*6 ee*752");
  talk.say_frames("05 00 0403 $second dc050000 00*4 00000000 0000 ff*6 dd*752");
  talk.expect_frames("07 00 0800 $second 02000000 00000000");
  talk.say_frames("05 00 0403 $second dc050000 00*4 01000000 0000 ff*6 dd*752");
  talk.expect_frames("09 00 0000 $second");
  CHECK((large.payload == Buffer(1500, std::byte{0xdd})));

  const Call& cancelled = bed.start(session, kEcho);
  const Call& answered = bed.start(session, kSink);
  talk.expect_frames("01 00 0800 $third 0100 ff*6 01 00 0800 $fourth 0200 ff*6");
  session.cancel(cancelled.id);
  talk.expect_frames("08 00 0100 $third 02");
  talk.say_frames("02 00 0000 $third 02 00 0100 $fourth 21");
  CHECK(as_text(answered.payload) == "!");
  CHECK(bed.server.counters().pending_calls == 0);

  // Generations start at random.
  const auto first = talk.secret("$first");
  CHECK(first % 0x10000 == 0);
  CHECK(talk.secret("$second") == first + 0x10000);
  CHECK(talk.secret("$third") == first + 0x20000);
  CHECK(talk.secret("$fourth") == first + 1);
}

TEST_CASE("golden datagrams: metadata, a rejection and GoAway") {
  Testbed bed({.server = kGoldenLimits});
  bed.server->serve(kSpare, [](Request request) {
    request.response_metadata() = request.metadata();
    request.payload().empty() ? request.reject(absl::AbortedError("no"))
                              : request.respond(request.payload());
  });
  Dialogue talk(bed, bed.server);
  talk.peer.connect();
  const Session session = bed.server.events.at(0).session;

  // The size of the metadata precedes the payload. An entry has two sizes, a key and a value.
  const std::string entry = " 01000000 02000000 6b 7676";
  talk.say_frames("10 00 1900 0100 010000000000 0500 ff*6 0b000000 6869" + entry);
  talk.expect_frames("11 00 1100 0100 010000000000 0b000000 6869" + entry);
  // In an error it is the payload "librpc/metadata".
  talk.say_frames("10 00 1700 0100 020000000000 0500 ff*6 0b000000" + entry);
  talk.expect_frames(
      "03 00 2500 0100 020000000000 0a 15 00 1e00 0f00 0b00 6c69627270632f6d65746164617461" +
      entry + " 6e6f");

  // In a long message it is in the head, whose fragments come first.
  const Metadata metadata{{"k", "vv"}};
  const Call& call =
      bed.start(session, kEcho, Buffer(1408, std::byte{0xee}), {.metadata = &metadata});
  talk.expect_frames("04 00 2100 $key 80050000 0d00 0000 00000000 0100 ff*6 0000" + entry);
  talk.expect_frames("04 00 9405 $key 80050000 0d00 0000 01000000 0100 ff*6 ee*1408");
  talk.say_frames("11 00 0f00 $key 0b000000" + entry);
  CHECK((call.metadata == metadata));

  bed.server->drain(1s);
  talk.expect_frames("12 00 0000 00*8");
  talk.say_frames("12 00 0000 00*8");
  CHECK(session.is_peer_draining());
}

TEST_CASE("golden datagrams: a body, in fragments and by direct transfers") {
  BodiesBed bed({.server = kGoldenLimits}, /*has_direct_transfers=*/true);
  Dialogue talk(bed, bed.server);
  talk.peer.connect();

  // The head holds the size of the header, and the header.
  talk.say_frames("04 00 1800 0100 010000000000 03000000 0400 0200 00000000 1400 ff*6 0200 6869");
  talk.say_frames("04 00 1700 0100 010000000000 03000000 0400 0200 01000000 1400 ff*6 aabbcc");
  talk.expect_frames("05 00 1800 0100 010000000000 03000000 0400 0200 00*4 0000 ff*6 0200 6869");
  talk.say_frames("07 00 0800 0100 010000000000 02000000 00000000");
  talk.expect_frames("05 00 1700 0100 010000000000 03000000 0400 0200 01000000 0000 ff*6 aabbcc");

  // A pull and an offer have an offset and a size, and then the transport's own bytes.
  Buffer source(2000);
  bed.fabric.exposed[0x77] = {{source, std::nullopt}};
  talk.say_frames("04 00 1600 0100 020000000000 d0070000 0200 0600 00000000 1400 ff*6 0000");
  talk.expect_frames("13 00 0c00 0100 020000000000 00000000 00000000 70756c6c");
  talk.say_frames("15 00 1000 0100 020000000000 00000000 d0070000 77 00*7");
  talk.expect_frames("05 00 1600 0100 020000000000 d0070000 0200 0600 00000000 0000 ff*6 0000");
  talk.expect_frames("13 00 0c00 0100 020000000000 d0070000 00000000 70756c6c");
  talk.say_frames("14 00 0c00 0100 020000000000 00000000 00000000 70756c6c");
  talk.expect_frames("16 00 1000 0100 020000000000 00000000 d0070000 01 00*7");
}

TEST_CASE("golden datagrams: a stream, at its callee and at its caller") {
  Testbed bed({.server = kGoldenLimits});
  Dialogue talk(bed, bed.server);
  talk.peer.connect();

  // An offset is doubled, and its lowest bit marks the end. Each message follows its size.
  talk.say_frames("10 00 0c00 0100 010000000000 0400 ff*6 0000 0100");
  const Stream served = bed.server.held.at(0).stream().value();
  CHECK(!served.try_read());
  talk.expect_frames("1a 00 0800 0100 010000000000 0080 00*6");
  talk.say_frames("17 00 0e00 0100 010000000000 01 00*7 02000000 6869");
  CHECK((as_text(served.try_read().value()) == "hi" && served.is_at_end()));
  CHECK(served.write(as_bytes("!")).ok());
  bed.server.held[0].respond();
  talk.expect_frames("18 00 0d00 0100 010000000000 01 00*7 01000000 21");
  talk.say_frames("19 00 0800 0100 010000000000 0180 00*6");
  talk.expect_frames("02 00 0000 0100 010000000000");

  const ClientStream opened = must(bed.server.events.at(0).session.open_stream(kEcho));
  CHECK(opened.write({}).ok());
  talk.expect_frames("10 00 0c00 $key 0100 ff*6 0000 0100");
  talk.say_frames("1a 00 0800 $key 0080 00*6");
  talk.expect_frames("17 00 0c00 $key 00*8 00000000");
  talk.say_frames("18 00 0800 $key 01 00*7");
  talk.expect_frames("19 00 0800 $key 0180 00*6");
}

}  // namespace
}  // namespace rpc::test::behaviour
