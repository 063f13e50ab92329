// A party on the path, who sees every packet and can send any.
#include <algorithm>
#include <random>
#include <ranges>
#include <set>

#include "tests/behaviour/testbed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

Setup sealed() {
  return {.server = shared_credentials("psk"), .client = shared_credentials("psk")};
}

/// Sends changed, old and misdirected copies of what passes, and sometimes holds the original back.
class Tamperer {
 public:
  Tamperer(sim::Network& network, std::uint64_t seed) : network_(network), random_(seed) {
    network.set_filter([this](const sim::Datagram& datagram) { return on_datagram(datagram); });
  }

  const std::vector<Sent>& seen() const { return seen_; }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  bool on_datagram(const sim::Datagram& datagram) {
    Sent copy = seen_.emplace_back(Sent{&datagram.from, &datagram.to, joined({}, datagram.data)});
    switch (below(12)) {
      case 0:
        copy.data[below(copy.data.size())] ^= std::byte{1} << below(8);
        break;
      case 1:
        copy.data[below(sizeof(wire::PacketHeader))] ^= std::byte{1} << below(8);
        break;
      case 2:
        // The length is made to agree, so that only the tag can show the cut.
        copy.data = packet(decode<wire::PacketHeader>(copy.data),
                           Bytes(copy.data)
                               .subspan(sizeof(wire::PacketHeader))
                               .first(below(copy.data.size() - sizeof(wire::PacketHeader) + 1)));
        break;
      case 3:
        copy = seen_[below(seen_.size())];
        break;
      case 4:
        copy = reflected(copy);
        break;
      case 5:
        network_.schedule(std::chrono::microseconds(below(300)),
                          [this, copy] { network_.inject(*copy.from, *copy.to, copy.data); });
        return false;
      default:
        return true;
    }
    network_.inject(*copy.from, *copy.to, copy.data);
    return below(4) != 0;
  }

  /// With the id and token of the other direction, so that only the key can show it.
  Sent reflected(Sent sent) const {
    const auto opposite = std::ranges::find(seen_, sent.to, &Sent::from);
    if (opposite != seen_.end()) {
      auto header = decode<wire::PacketHeader>(sent.data);
      header.link = decode<wire::PacketHeader>(opposite->data).link;
      header.token = ~header.token;
      detail::store(sent.data.data(), header);
    }
    std::swap(sent.from, sent.to);
    return sent;
  }

  sim::Network& network_;
  std::mt19937_64 random_;
  std::vector<Sent> seen_;
};

/// Counts the datagrams that hold any aligned word of the payloads.
std::size_t count_leaks(const std::vector<Sent>& datagrams, const std::vector<Buffer>& payloads) {
  std::set<std::uint64_t> words;
  for (const Bytes payload : payloads) {
    for (std::size_t offset = 0; offset + 8 <= payload.size(); offset += 8) {
      words.insert(decode<std::uint64_t>(payload.subspan(offset)));
    }
  }
  return std::ranges::count_if(datagrams, [&](const Sent& sent) {
    for (std::size_t offset = 0; offset + 8 <= sent.data.size(); ++offset) {
      if (words.contains(detail::load<std::uint64_t>(&sent.data[offset]))) return true;
    }
    return false;
  });
}

std::vector<Buffer> some_payloads(std::uint64_t seed) {
  std::vector<Buffer> payloads(60);
  for (std::size_t index = 0; index < payloads.size(); ++index) {
    payloads[index] = pattern(index % 20 == 0 ? 6000 : 16 + index, 100 * seed + index);
  }
  return payloads;
}

TEST_CASE("tampering makes no call go wrong or run twice, and shows no byte of one") {
  const std::uint64_t seed = GENERATE(range(1, 21));
  Testbed bed(sealed());
  const Session session = bed.open();
  const Tamperer tamperer(bed.network, seed);
  const std::vector<Buffer> payloads = some_payloads(seed);
  std::vector<const Call*> calls;
  for (const Buffer& payload : payloads) {
    calls.push_back(&bed.start(session, kEcho, payload));
    bed.network.run_for(10us);
  }
  CHECK(bed.finish_all() == 0);
  CHECK(std::ranges::equal(calls, payloads, {}, &Call::payload));
  CHECK(bed.server.handled == payloads.size());
  CHECK(bed.client.handled == 0);
  CHECK(count_leaks(tamperer.seen(), payloads) == 0);
  bed.check_nothing_left();
  CHECK(session.state() == SessionState::kConnected);
  CHECK(bed.server.counters().unauthenticated_packets > 0);
  CHECK(bed.client.counters().unauthenticated_packets > 0);
}

TEST_CASE("the search for payload bytes finds them in plaintext") {
  Testbed bed;
  const Session session = bed.open();
  const std::deque<Sent>& sent = bed.capture();
  const std::vector<Buffer> payloads = {pattern(16, 1)};
  bed.call(session, kEcho, payloads.front());
  CHECK(count_leaks({sent.begin(), sent.end()}, payloads) == 2);
}

TEST_CASE("no two packets of a session have the same counter, whatever their kind") {
  Setup setup = sealed();
  setup.network.faults = {.loss = 0.1, .partial_send = 0.1};
  Testbed bed(setup);
  const Session session = bed.open();
  const std::deque<Sent>& sent = bed.capture();
  CHECK(bed.echoes(session, 200'000));
  session.close();
  bed.check_nothing_left();
  std::set<wire::Kind> kinds;
  std::set<std::pair<sim::Host*, std::uint64_t>> counters;
  for (const Sent& each : sent) {
    const auto kind = decode<wire::Kind>(each.data);
    if (kind == wire::Kind::kReset) continue;
    kinds.insert(kind);
    REQUIRE(counters.emplace(each.from, decode<std::uint64_t>(Bytes(each.data).last(8))).second);
  }
  CHECK(kinds ==
        std::set{wire::Kind::kData, wire::Kind::kClose, wire::Kind::kAck, wire::Kind::kPath});
}

TEST_CASE("no forged packet changes a session, and none earns a Reset that would") {
  Testbed bed(sealed());
  const Node& twin = bed.add_node(shared_credentials("psk"));
  const Session session = bed.open();
  const std::deque<Sent>& sent = bed.capture();
  const Call& held = bed.start(session, kHold);
  CHECK(bed.echoes(session));
  for (const Sent& real : std::vector(sent.begin(), sent.end())) {
    for (const wire::Kind kind : {wire::Kind::kData, wire::Kind::kAck, wire::Kind::kClose,
                                  wire::Kind::kReset, wire::Kind::kCrypto}) {
      for (const std::size_t size : {0, 16, 24, 100}) {
        auto header = decode<wire::PacketHeader>(real.data);
        header.kind = kind;
        ++header.number;
        bed.network.inject(*real.from, *real.to, packet(header, pattern(size)));
        bed.network.inject(*real.to, *real.from, packet(header, pattern(size)));
        // The Resets that these two earn go to the real sender, whose token they have.
        bed.network.inject(*real.from, *twin.host, packet(header, pattern(size)));
        ++header.link;
        bed.network.inject(*real.from, *real.to, packet(header, pattern(size)));
        bed.network.run_for(20us);
      }
    }
  }
  CHECK(std::ranges::any_of(sent, [&](const Sent& each) { return each.from == twin.host; }));
  bed.server.held.front().respond();
  CHECK(bed.finish(held) == kSuccess);
  CHECK(bed.server.event_kinds() == std::vector{SessionEvent::Kind::kConnected});
  CHECK(bed.client.event_kinds() == std::vector{SessionEvent::Kind::kConnected});
}

TEST_CASE("a Reset that is had from a side that is still connecting is of no use") {
  Testbed bed(sealed());
  std::vector<Sent> resets;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (decode<wire::Kind>(datagram.data) == wire::Kind::kReset) {
      resets.push_back({&datagram.from, &datagram.to, joined({}, datagram.data)});
    }
    if (decode<wire::Kind>(datagram.data) != wire::Kind::kAccept) return true;
    const auto accept = decode<wire::Handshake>(datagram.data);
    bed.network.inject(datagram.from, datagram.to,
                       packet({.link = accept.initiator_link, .token = ~accept.token}, Buffer(99)));
    bed.network.inject(datagram.to, datagram.from,
                       packet({.link = accept.acceptor_link, .token = accept.token}, Buffer(99)));
    return true;
  });
  const Session session = bed.open();
  CHECK(!resets.empty());
  for (const Sent& reset : resets) bed.network.inject(*reset.from, *reset.to, reset.data);
  CHECK(bed.echoes(session));
}

TEST_CASE("an Accept that was fetched before the dial, when its Reset could be had, is no use") {
  Testbed bed(sealed());
  const std::deque<Sent>& sent = bed.capture();
  const auto last_of = [&](wire::Kind kind) {
    return std::ranges::find(sent | std::views::reverse, kind,
                             [](const Sent& each) { return decode<wire::Kind>(each.data); })
        ->data;
  };
  // A replay of an earlier session's Open gets a fresh token for the client's next id.
  bed.open().close();
  bed.check_nothing_left();
  bed.network.inject(*bed.client.host, *bed.server.host, last_of(wire::Kind::kOpen));
  bed.network.run_for(1ms);
  Buffer accept = last_of(wire::Kind::kAccept);

  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (decode<wire::Kind>(datagram.data) != wire::Kind::kOpen) return true;
    detail::store(&accept[offsetof(wire::Handshake, nonce)],
                  decode<wire::Handshake>(datagram.data).nonce);
    bed.network.inject(datagram.to, datagram.from, accept);
    return false;
  });
  const Call& call = bed.start(bed.client.connect(bed.server), kEcho);
  CHECK(bed.finish(call) == not_run(Cause::kUnauthenticated));
  CHECK_THAT(message_of(call.status), has_text("altered on its way"));
}

TEST_CASE("a forged acknowledgement does not hide a loss") {
  Testbed bed(sealed());
  const Session session = bed.open();
  bool has_forged = false;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    if (std::exchange(has_forged, true)) return true;
    const auto lost = decode<wire::PacketHeader>(datagram.data);
    bed.network.inject(
        datagram.to, datagram.from,
        packet(
            {.kind = wire::Kind::kAck, .token = ~lost.token, .number = 9, .ack = lost.number + 1},
            Buffer(wire::kTrailerBytes)));
    return false;
  });
  CHECK(bed.echoes(session));
  CHECK(bed.client.counters().unauthenticated_packets == 1);
}

TEST_CASE("a whole session that is replayed runs nothing, even after a restart") {
  Testbed bed(sealed());
  const std::deque<Sent>& sent = bed.capture();
  CHECK(bed.echoes(bed.open()));
  bed.check_nothing_left();
  const std::vector recorded(sent.begin(), sent.end());
  const bool restarts = GENERATE(false, true);
  if (restarts) {
    bed.server.host->crash();
    bed.server.start();
  }
  for (const Sent& each : recorded) {
    bed.network.inject(*each.from, *each.to, each.data);
    bed.network.run_for(100us);
  }
  bed.check_nothing_left();
  CHECK(bed.server.handled == 1);
  CHECK(bed.server.counters().sessions_connected == (restarts ? 0 : 1));
}

TEST_CASE("a handshake with any byte changed either fails, or agrees on what was offered") {
  const wire::Kind kind = GENERATE(wire::Kind::kOpen, wire::Kind::kAccept);
  Setup setup = sealed();
  setup.client["peer_timeout_ms"] = "50";
  Testbed bed(setup);
  const SessionStats honest = bed.open().stats();
  std::size_t failed = 0;
  for (std::size_t index = 0; index < sizeof(wire::Handshake); ++index) {
    INFO("byte " << index);
    bed.network.set_filter([&](const sim::Datagram& datagram) {
      if (decode<wire::Kind>(datagram.data) != kind) return true;
      Buffer changed = joined({}, datagram.data);
      changed[index] ^= std::byte{1};
      bed.network.inject(datagram.from, datagram.to, changed);
      return false;
    });
    const Session session = bed.client.connect(bed.server);
    const Ending ending = bed.call(session, kEcho);
    if (ending != kSuccess) {
      CHECK(ending.execution == Execution::kNotExecuted);
      ++failed;
      continue;
    }
    // Of the datagram sizes, only the one agreed on is confirmed.
    constexpr std::size_t kSize = offsetof(wire::Handshake, limits.max_datagram_bytes);
    CHECK((index < offsetof(wire::Handshake, limits) || index / 2 == kSize / 2));
    CHECK(session.stats().max_datagram_bytes == honest.max_datagram_bytes);
    CHECK(index != offsetof(wire::Handshake, optional_features));
    CHECK(session.stats().max_window_bytes == honest.max_window_bytes);
  }
  CHECK(failed >= sizeof(wire::Offer));
}

TEST_CASE("a handshake that is rewritten to look like plaintext gets no call") {
  const bool client_seals = GENERATE(true, false);
  Testbed bed({.server = shared_credentials(client_seals ? "auto" : "psk"),
               .client = shared_credentials(client_seals ? "psk" : "auto")});
  std::vector<Sent> seen;
  bed.network.set_filter([&](const sim::Datagram& datagram) {
    seen.push_back({&datagram.from, &datagram.to, joined({}, datagram.data)});
    const auto kind = decode<wire::Kind>(datagram.data);
    if (kind < wire::Kind::kHello || kind > wire::Kind::kAccept) return true;
    Buffer changed = seen.back().data;
    changed[offsetof(wire::Handshake, security)] ^= static_cast<std::byte>(wire::Security::kPsk);
    bed.network.inject(datagram.from, datagram.to, changed);
    return false;
  });
  const std::vector<Buffer> payloads = {pattern(64, 1)};
  CHECK(bed.call(bed.client.connect(bed.server), kEcho, payloads.front()) != kSuccess);
  CHECK(bed.server.handled == 0);
  CHECK(bed.server.events.empty());
  if (client_seals) CHECK(count_leaks(seen, payloads) == 0);
}

}  // namespace
}  // namespace rpc::test::behaviour
