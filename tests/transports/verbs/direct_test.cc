// Direct transfers between bare transports: what a peer can reach, and the queue pairs' lives.
#include "tests/transports/verbs/bare_transfer.h"
#include "tests/transports/verbs/rig.h"

namespace rpc::verbs_test {
namespace {

class Direct : public Rig {
 protected:
  explicit Direct(fake::Provider provider = fake::Provider::kMlx5) : Rig(provider) {}
  ~Direct() {
    sender->quiesce();
    sender->unregister_memory(memory, key);
  }

  Node& open_small(const char* device) {
    return open({{"device", device},
                 {"verbs_receive_queue_packets", "256"},
                 {"verbs_max_reliable_pairs", "2"}});
  }
  BareLink link(Node& from, Node& to) {
    return {*from.transport, must(resolve(from, to)), *to.transport, must(resolve(to, from)),
            [this] {
              step();
              return now;
            }};
  }
  /// Requires one whole transfer to work.
  void transfer(const BareLink& over) {
    BareTransfer whole(over);
    REQUIRE(whole.expose(piece));
    REQUIRE(whole.fetch());
    REQUIRE(test::same_bytes(whole.received, piece.bytes));
    whole.revoke();
  }
  void pass(Duration time) {
    for (const Time end = now + time; now < end; now += 1s) step();
  }

  Node& sender = open_small("a");
  Node& reader = open_small("b");
  Node& other = open_small("c");
  BareLink to_reader = link(sender, reader);
  BareLink to_other = link(sender, other);
  Buffer memory = pattern(30'000, 1);
  MemoryKey key = sender->register_memory(memory).value();
  MemoryPiece piece{std::span(memory).subspan(10'001, 9'999), key};
};

class DirectOnEachProvider : public Direct {
 protected:
  using enum fake::Provider;
  DirectOnEachProvider() : Direct(GENERATE(kClassic, kMlx5, kHns, kSoftRoce)) {}
};

TEST_CASE_METHOD(DirectOnEachProvider,
                 "a peer reaches only its own bytes, while they are offered") {
  BareTransfer mine(to_reader);
  BareTransfer theirs(to_other);
  REQUIRE(mine.expose(piece));
  REQUIRE(theirs.expose({std::span(memory).first(100), key}));
  REQUIRE(mine.fetch());
  std::optional<BareTransfer> next;

  SECTION("a byte before") { --mine.offer.window.address; }
  SECTION("a byte after") { ++mine.offer.window.size; }
  SECTION("another peer's window") { mine.offer.window = theirs.offer.window; }
  SECTION("the region's own key") { mine.offer.window.rkey = reinterpret_cast<ibv_mr*>(key)->rkey; }
  SECTION("after the end") { mine.revoke(); }
  SECTION("when the window serves the next transfer") {
    mine.revoke();
    REQUIRE(next.emplace(to_reader).expose(piece));
    REQUIRE(next->offer.window.rkey >> 8 == mine.offer.window.rkey >> 8);
  }
  CHECK(!mine.fetch());
  CHECK(fake::counts().refused_reads == 1);
  CHECK(mine.received == Buffer(mine.received.size()));

  // The attempt harms neither the endpoint, nor its other peers, nor the next transfer.
  CHECK(!sender->has_fault());
  CHECK(sender.fact("reliable_pairs") == "1");
  CHECK(theirs.fetch());
  transfer(to_reader);
}

TEST_CASE_METHOD(Direct, "another peer's queue pair does not answer") {
  BareTransfer mine(to_reader);
  BareTransfer theirs(to_other);
  REQUIRE(mine.expose(piece));
  REQUIRE(theirs.expose(piece));
  mine.offer = theirs.offer;
  mine.offer.header.reader = mine.request.generation;
  CHECK(!mine.fetch());
  CHECK(fake::counts().unanswered_reads == 1);
  CHECK(theirs.fetch());
}

TEST_CASE_METHOD(Direct, "a malformed request makes no queue pair") {
  BareTransfer forged(to_reader);
  SECTION("a management queue pair") { forged.request.qp_number = 1; }
  SECTION("too many bits") { forged.request.qp_number += 1 << 24; }
  SECTION("no MTU") { forged.request.mtu = 0; }
  SECTION("a huge MTU") { forged.request.mtu = 6; }
  CHECK(!forged.expose(piece));
  CHECK(!forged.is_held());
  CHECK(sender->direct_transfers()->expose(to_reader.to_reader, pattern(15), {&piece, 1}, {}, 128,
                                           now) == nullptr);
  CHECK(sender.fact("reliable_pairs") == "0");
}

TEST_CASE_METHOD(Direct, "a malformed offer starts no READ") {
  BareTransfer forged(to_reader);
  REQUIRE(forged.expose(piece));
  auto& [header, window] = forged.offer;
  std::size_t length = sizeof(Offer);
  SECTION("for another reader") { ++header.reader; }
  SECTION("a bad queue pair") { header.qp_number = 1 << 24; }
  SECTION("a bad PSN") { header.first_psn = 1 << 24; }
  SECTION("an MTU that was not asked for") { ++header.mtu; }
  SECTION("no READs") { header.max_reads = 0; }
  SECTION("too few bytes") { --window.size; }
  SECTION("too many bytes") { ++window.size; }
  SECTION("an address that wraps") { window.address = ~std::uint64_t{5}; }
  SECTION("cut short") { length = GENERATE(0, 39, 40, 55); }
  Buffer received(piece.bytes.size());
  const MemoryPiece destination{received, {}};
  forged.read->start(detail::bytes_of(forged.offer).first(length), {&destination, 1}, now);
  CHECK(forged.read->advance(now) == DirectState::kFailed);
  CHECK(received == Buffer(received.size()));
}

TEST_CASE_METHOD(Direct, "an offer so late that its key is valid again is refused") {
  BareTransfer late(to_reader);
  REQUIRE(late.expose(piece));
  late.revoke();
  for (int count = 0; count < 255; ++count) transfer(to_reader);
  BareTransfer current(to_reader);
  REQUIRE(current.expose(piece));
  REQUIRE(current.offer.window.rkey == late.offer.window.rkey);
  CHECK(!late.fetch());
  CHECK(current.fetch());
}

TEST_CASE_METHOD(Direct, "transfers share a queue pair, which is polled only while it has work") {
  const fake::Counts before = fake::counts();
  {
    std::deque<BareTransfer> many;
    for (int count = 0; count < 100; ++count) REQUIRE(many.emplace_back(to_reader).expose(piece));
    // There are more than the send queue holds.
    fake::stall_reads(true);
    for (BareTransfer& each : many) each.start();
    fake::stall_reads(false);
    for (BareTransfer& each : many) {
      REQUIRE(each.finish());
      REQUIRE(test::same_bytes(each.received, piece.bytes));
      each.revoke();
    }
  }
  const fake::Counts after = fake::counts();
  CHECK(after.reliable_pairs_made == 2);
  CHECK(after.bound_windows == 0);
  // Only the destinations had no key.
  CHECK(after.regions_made - before.regions_made == 100);
  require_round_trip(sender, reader);
  CHECK(fake::counts().reliable_polls == after.reliable_polls);
}

TEST_CASE_METHOD(Direct, "a peer's windows are bounded") {
  BareTransfer asked(to_reader);
  const std::vector<MemoryPiece> pieces(100, piece);
  std::vector<std::unique_ptr<Exposure>> exposures;
  while (auto exposure = sender->direct_transfers()->expose(
             to_reader.to_reader, asked.read->request(), pieces, {}, 4000, now)) {
    REQUIRE(exposure->pieces() == 64);
    exposures.push_back(std::move(exposure));
    REQUIRE(exposures.size() <= 16);
  }
  transfer(to_other);
  exposures.clear();
  step_until([] { return fake::counts().bound_windows == 0; });
  transfer(to_reader);
}

TEST_CASE_METHOD(Direct, "the least recently used queue pair makes room, at no cost to its peer") {
  const BareLink to_third = link(sender, open_small("c"));
  for (const BareLink& each : {to_reader, to_other, to_reader, to_third}) transfer(each);
  CHECK(sender.fact("reliable_pairs") == "2");
  const std::uint64_t made = fake::counts().reliable_pairs_made;
  transfer(to_reader);
  CHECK(fake::counts().reliable_pairs_made == made);
  transfer(to_other);
  CHECK(fake::counts().reliable_pairs_made == made + 1);
  CHECK(fake::counts().unanswered_reads == 0);
}

TEST_CASE_METHOD(Direct, "queue pairs that are in use are not evicted") {
  BareTransfer first(to_reader);
  BareTransfer second(to_other);
  BareTransfer third(link(sender, open_small("c")));
  REQUIRE(first.expose(piece));
  REQUIRE(second.expose(piece));
  CHECK(!third.expose(piece));
  CHECK(sender->direct_transfers()->prepare_read(to_reader.to_reader, now) == nullptr);
  pass(100s);
  CHECK(first.fetch());
  first.revoke();
  REQUIRE(third.expose(piece));
  CHECK(third.fetch());
  CHECK(second.fetch());
}

TEST_CASE_METHOD(Direct, "idle queue pairs are destroyed, even by an endpoint that sleeps") {
  transfer(to_reader);
  pass(50s);
  CHECK(fake::counts().reliable_pairs == 2);
  sender->take_news();
  CHECK(sender->prepare_to_wait(now) <= 5s);
  pass(20s);
  CHECK(fake::counts().reliable_pairs == 0);
  sender->take_news();
  CHECK(sender->prepare_to_wait(now) == Duration::max());
  transfer(to_reader);
}

TEST_CASE_METHOD(Direct, "a late message about an end that is gone leaves its successor alone") {
  BareTransfer late(to_reader);
  REQUIRE(late.expose(piece));
  const bool lost_reader = GENERATE(true, false);
  fake::break_reliable_pairs(lost_reader ? "b" : "a");
  step();
  transfer(to_reader);
  const std::uint64_t made = fake::counts().reliable_pairs_made;
  CHECK(!(lost_reader ? late.expose(piece) : late.fetch()));
  transfer(to_reader);
  CHECK(fake::counts().reliable_pairs_made == made);
  CHECK(fake::counts().unanswered_reads == 0);
}

TEST_CASE_METHOD(Direct, "memory is held until its window is invalid") {
  BareTransfer ending(to_reader);
  REQUIRE(ending.expose(GENERATE(true, false) ? piece : MemoryPiece{piece.bytes, {}}));
  fake::stall_sends(true);
  ending.exposure.reset();
  step();
  CHECK(ending.is_held());
  CHECK(fake::counts().bound_windows == 1);

  SECTION("the completion wakes the sender") {
    sender->take_news();
    REQUIRE(sender->prepare_to_wait(now) > 0s);
    REQUIRE(!test::is_readable(sender->wait_fd()));
    fake::stall_sends(false);
    CHECK(test::is_readable(sender->wait_fd()));
    step();
  }
  SECTION("an early completion keeps it awake") {
    sender->take_news();
    fake::stall_sends(false);
    CHECK(sender->prepare_to_wait(now) == 0s);
  }
  SECTION("the device is stuck") { pass(20s); }
  SECTION("the device fails") {
    fake::break_queue_pairs("a", IBV_EVENT_QP_FATAL);
    wait_for_fault(sender);
  }
  SECTION("the endpoint closes") { sender->quiesce(); }
  CHECK(!ending.is_held());
  CHECK(fake::counts().bound_windows == 0);
}

TEST_CASE_METHOD(Direct, "a READ under way ends in one way or another") {
  BareTransfer reading(to_reader);
  REQUIRE(reading.expose(piece));
  fake::stall_reads(true);
  reading.start();
  step();
  REQUIRE(reading.read->advance(now) == DirectState::kPending);
  reader->take_news();

  DirectState expected = DirectState::kFailed;
  SECTION("its completion wakes the reader") {
    REQUIRE(reader->prepare_to_wait(now) > 0s);
    REQUIRE(!test::is_readable(reader->wait_fd()));
    fake::stall_reads(false);
    CHECK(test::is_readable(reader->wait_fd()));
    expected = DirectState::kDone;
  }
  SECTION("it stalls") { pass(20s); }
  SECTION("the sender withdraws its offer") {
    reading.revoke();
    fake::stall_reads(false);
  }
  SECTION("another read from that peer is abandoned") {
    BareTransfer abandoned(to_reader);
    REQUIRE(abandoned.expose(piece));
    abandoned.start();
  }
  SECTION("the port goes down") {
    fake::change_port("b", 1, IBV_EVENT_PORT_ERR, [](fake::Port&) {});
  }
  step();
  CHECK(reader->take_news());
  CHECK(reading.read->advance(now) == expected);
  fake::stall_reads(false);
  pass(1s);
  transfer(link(sender, reader));
}

TEST_CASE_METHOD(Direct, "whichever call fails, the transfer ends and the next one works") {
  const std::string function = GENERATE("ibv_create_cq", "ibv_create_qp", "ibv_modify_qp",
                                        "ibv_alloc_mw", "ibv_reg_mr", "ibv_post_send");
  CAPTURE(function);
  int failures = 0;
  for (int skipped = 0; !fake::is_failure_pending(); ++skipped) {
    fake::break_reliable_pairs("a");
    fake::break_reliable_pairs("b");
    step();
    fake::fail_call(function, ENOMEM, skipped);
    if (reader->direct_transfers()->prepare_read(to_reader.to_sender, now) != nullptr) {
      BareTransfer attempt(to_reader);
      const bool is_done = attempt.expose({piece.bytes, {}}) && attempt.fetch();
      CHECK((!is_done || test::same_bytes(attempt.received, piece.bytes)));
      attempt.revoke();
    }
    if (fake::is_failure_pending()) break;
    ++failures;
    transfer(to_reader);
  }
  CHECK(failures > 0);
  CHECK(fake::counts().bound_windows == 0);
}

TEST_CASE_METHOD(Rig, "two devices agree on the lesser of their limits") {
  fake::Port jumbo = fake::roce_port("10.1.0.2");
  jumbo.active_mtu = IBV_MTU_4096;
  install({{.name = "a",
            .ports = {fake::roce_port("10.1.0.1")},
            .max_reads = 2,
            .max_message_bytes = 4000},
           {"b", {jumbo}}});
  const bool small_reads = GENERATE(true, false);
  Node& sender = open({{"device", small_reads ? "b" : "a"}});
  Node& reader = open({{"device", small_reads ? "a" : "b"}});
  Buffer memory = pattern(10'000, 1);
  BareTransfer transfer({*sender.transport, must(resolve(sender, reader)), *reader.transport,
                         must(resolve(reader, sender)), [this] {
                           step();
                           return now;
                         }});
  REQUIRE(transfer.expose({memory, {}}));
  REQUIRE(transfer.fetch());
  CHECK(test::same_bytes(transfer.received, memory));
  CHECK(fake::counts().reads == (small_reads ? 3 : 1));
}

TEST_CASE_METHOD(Rig, "a device that cannot do direct transfers says why") {
  install({{"able", {fake::roce_port("10.1.0.1")}},
           {.name = "no_windows", .ports = {fake::roce_port("10.1.0.2")}, .has_windows = false},
           {.name = "no_reads", .ports = {fake::roce_port("10.1.0.3")}, .max_reads = 0}});
  CHECK(open({{"device", "able"}}).fact("large_messages") == "RDMA READ");
  const auto [device, bytes, reason] = GENERATE(table<std::string, std::string, std::string>(
      {{"able", "0", "direct_transfer_bytes is 0"},
       {"no_windows", "1", "the device has no type 2 memory windows"},
       {"no_reads", "1", "the device has no RDMA READ"}}));
  Node& node = open({{"device", device}, {"direct_transfer_bytes", bytes}});
  CHECK(node->direct_transfers() == nullptr);
  CHECK(node.fact("large_messages") == "datagrams, as " + reason);
  Buffer memory(100);
  node->unregister_memory(memory, node->register_memory(memory).value());
}

}  // namespace
}  // namespace rpc::verbs_test
