// The direct transfers of shm, between endpoints of one process.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>
#include <future>

#include "tests/support/datagrams.h"
#include "tests/support/forked.h"
#include "tests/transports/shm/endpoints.h"
#include "tests/transports/shm/mapped_segments.h"
#include "transports/shm/direct_read.h"

namespace rpc::test::shm_direct {
namespace {

/// How often this process maps memory from `allocate_shared`.
int mapped_regions() {
  int count = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:librpc-body") != std::string::npos) ++count;
  }
  return count;
}

TEST_CASE_METHOD(Endpoints, "a large body is copied once, from and into any number of pieces") {
  if (GENERATE(true, false)) place_bodies();
  // The smallest pieces need several offers, and several system calls in a pass.
  for (const std::size_t piece_bytes : {std::size_t{300}, kLarge}) {
    const Body arrived = deliver(session, memory.body(pattern(kLarge), piece_bytes));
    CHECK(same_bytes(contents_of(arrived), pattern(kLarge)));
  }
  const Counters counters = server->counters();
  CHECK((counters.direct_transfers == 2 && counters.direct_bytes == 2 * kLarge));
  CHECK(counters.direct_fallbacks + counters.bodies_borrowed == 0);
  CHECK(counters.bytes_received < kLarge / 4);
  CHECK(memory.audit().empty());
}

TEST_CASE_METHOD(Endpoints, "shared memory is borrowed, read-only, until its receiver lets go") {
  RegisteredMemory shared = allocate_pattern(kLarge);
  bool is_released = false;
  Body arrived = deliver(session, Body(shared.bytes().subspan(100, GENERATE(1, 2'000'000)),
                                       [&] { is_released = true; }));
  CHECK(same_bytes(contents_of(arrived), shared.bytes().subspan(100, arrived.size())));
  CHECK(server->counters().bodies_borrowed == 1);
  const std::byte* const first = arrived.pieces()[0].data();
  shared.bytes()[100] = ~*first;
  CHECK(*first == shared.bytes()[100]);
  CHECK(mprotect(const_cast<std::byte*>(first - 100), 1, PROT_READ | PROT_WRITE) != 0);

  for (int pass = 0; pass < 1000; ++pass) poll();
  CHECK(!is_released);
  std::jthread([&] { arrived = {}; }).join();
  run_until([&] { return is_released; });
  shared = {};
  run_until([] { return mapped_regions() == 0; });
}

TEST_CASE_METHOD(Endpoints, "shared memory is copied to a destination, and to any other peer") {
  const RegisteredMemory shared = allocate_pattern(kLarge);
  other = make_endpoint();
  serve(*other);
  const Body elsewhere = deliver(client->connect(other->address()), Body(shared.bytes()));
  CHECK(same_bytes(contents_of(elsewhere), shared.bytes()));
  CHECK(mapped_regions() == 1);

  place_bodies();
  const Body placed = deliver(session, Body(shared.bytes()));
  CHECK((memory.holds(placed) && same_bytes(contents_of(placed), shared.bytes())));
  CHECK(server->counters().bodies_borrowed + other->counters().bodies_borrowed == 0);
}

TEST_CASE_METHOD(Endpoints, "a borrowed body stays readable when either endpoint has gone") {
  bool is_released = false;
  const RegisteredMemory shared = allocate_pattern(4096);
  const Body arrived = deliver(session, Body(shared.bytes(), [&] { is_released = true; }));
  (GENERATE(true, false) ? server : client).reset();
  run_until([&] { return is_released; });
  CHECK(is_pattern(contents_of(arrived), 0));
}

TEST_CASE_METHOD(Endpoints, "a forked child neither ends a borrow nor runs its release function") {
  const RegisteredMemory shared = allocate_pattern(4096);
  bool is_released = false;
  Body arrived = deliver(session, Body(shared.bytes(), [&] { is_released = true; }));
  CHECK(status_of_child([&] {
          client.reset();
          arrived = {};
          return !is_released;
        }) == 0);
  // The sender checks all of its leases at once, so it has checked the first when it ends another.
  bool has_checked = false;
  Body later = deliver(session, Body(shared.bytes(), [&] { has_checked = true; }));
  later = {};
  run_until([&] { return has_checked; });
  CHECK(!is_released);
  arrived = {};
  run_until([&] { return is_released; });
}

TEST_CASE_METHOD(Endpoints,
                 "a destroyed receiver's forked child does not keep the sender's memory") {
  bool is_released = false;
  const RegisteredMemory shared = allocate_pattern(4096);
  const Body arrived = deliver(session, Body(shared.bytes(), [&] { is_released = true; }));
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    close(ends[1]);
    _exit(static_cast<int>(read(ends[0], ends.data(), 1)));
  }
  server.reset();
  CHECK(eventually([&] { return poll(), is_released; }));
  for (const int end : ends) close(end);
  waitpid(child, nullptr, 0);
}

TEST_CASE_METHOD(Endpoints, "a body that is meant for the pool is not borrowed") {
  const RegisteredMemory shared = allocate_pattern(4096);
  serve(*server, {.place_body = [](const IncomingBody&) { return Destination(); }});
  CHECK(is_pattern(contents_of(deliver(session, Body(shared.bytes()))), 0));
  CHECK(server->counters().bodies_borrowed == 0);
}

TEST_CASE_METHOD(Endpoints, "bodies beyond the limits on regions and loans are copied") {
  const bool keeps_bodies = GENERATE(true, false);
  std::vector<RegisteredMemory> regions;
  std::vector<Body> kept;
  bool is_intact = true;
  for (std::size_t index = 0; index < 260; ++index) {
    const Body body(regions.emplace_back(allocate_pattern(4096, index)).bytes());
    is_intact &= is_pattern(contents_of(kept.emplace_back(deliver(session, body))), index);
    if (!keeps_bodies) kept.clear();
  }
  CHECK(is_intact);
  CHECK(server->counters().bodies_borrowed == (keeps_bodies ? shm::kLeases : 255));

  // A number that is used again names the new region.
  kept.clear();
  regions.clear();
  poll();
  const std::uint64_t before = server->counters().bodies_borrowed;
  const RegisteredMemory last = allocate_pattern(4096, 999);
  CHECK(is_pattern(contents_of(deliver(session, Body(last.bytes()))), 999));
  CHECK(server->counters().bodies_borrowed == before + 1);
}

TEST_CASE_METHOD(Endpoints, "a call that is cancelled in mid-copy runs no handler") {
  place_bodies();
  Body body = memory.body(pattern(4 * kLarge));
  std::optional<Cause> cause;
  const CallId call = must(session.call(kHold, Bytes(), {.body = &body},
                                        [&](const Response& ended) { cause = ended.cause(); }));
  body = {};
  run_until([&] { return memory.outstanding() == 2; });
  poll();
  session.cancel(call);
  // The sender's memory is overwritten now, and the receiver has yet to hear of the cancel.
  CHECK(memory.outstanding() == 1);
  for (int pass = 0; pass < 100; ++pass) server->poll();
  run_until([&] { return cause && memory.outstanding() == 0; });
  CHECK((cause == Cause::kCancelled && held.empty() && memory.audit().empty()));
}

TEST_CASE_METHOD(Endpoints, "where process_vm_readv is denied, it is tried once") {
  std::array<sock_filter, 4> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  // The filter lasts as long as the thread.
  std::async(std::launch::async, [&] {
    const sock_fprog program{filter.size(), filter.data()};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    server->adopt();
    client->adopt();
    const RegisteredMemory shared = allocate_pattern(200'000);
    for (const Body& body :
         {memory.body(shared.bytes()), memory.body(shared.bytes()), Body(shared.bytes())}) {
      CHECK(is_pattern(contents_of(deliver(session, body)), 0));
    }
    const Counters counters = server->counters();
    CHECK((counters.direct_fallbacks == 1 && counters.direct_transfers == 1 &&
           counters.bodies_borrowed == 1));
  }).get();
}

class Transports {
 protected:
  Transports() {
    sender.send(there, as_bytes("hello"));
    back_ = receiver.await(1)[0].from;
  }

  std::unique_ptr<Exposure> expose(const MemoryPiece& piece) {
    return sender->direct_transfers()->expose(there, {}, {&piece, 1}, {}, 128, sender.now());
  }

  /// Whether the receiver can borrow or copy 100 bytes with this offer.
  bool is_read(Bytes offer) {
    Buffer room(100);
    const MemoryPiece destination{room, std::nullopt};
    const auto read = receiver->direct_transfers()->prepare_read(back_, receiver.now());
    const bool is_borrowed = read->borrow(offer, room.size()).has_value();
    read->start(offer, {&destination, 1}, receiver.now());
    return read->advance(receiver.now()) != DirectState::kFailed || is_borrowed;
  }

  BareTransport sender{open_transport("shm", "")};
  BareTransport receiver{open_transport("shm", "")};
  const Route there = sender.route_to(receiver.address());

 private:
  Route back_;
};

TEST_CASE_METHOD(Transports,
                 "a read fails if the sender no longer holds its stamp, as after an exec") {
  Buffer source = pattern(100);
  const auto exposure = expose({source, std::nullopt});
  Buffer offer(exposure->offer().begin(), exposure->offer().end());
  const bool is_same_program = GENERATE(true, false);
  if (!is_same_program) offer[offsetof(shm::OfferHeader, stamp)] ^= std::byte{1};
  CHECK(is_read(offer) == is_same_program);
}

TEST_CASE_METHOD(Transports, "a sender that has hung up on a corrupt ring writes nothing more") {
  Buffer source = pattern(kLarge);
  const auto exposure = expose({source, std::nullopt});
  Buffer room(kLarge);
  shm::Receipt receipt;
  shm::RingMemory& ring = shm::mapped_segments().at(0)->to_listener;
  shm::InvitationMemory& terms = ring.leases.invitation;
  terms.process = getpid();
  terms.destination_end = reinterpret_cast<std::uintptr_t>(std::to_address(room.end()));
  terms.receipt = reinterpret_cast<std::uintptr_t>(&receipt);
  terms.unread_bytes = room.size();
  shm::Lease(terms.lease, decode<shm::OfferHeader>(exposure->offer()).lease.generation).offer();
  // With the time held still, the sender does not read its socket and remove the channel.
  const Time now = sender.now();
  sender->receive(now);
  const std::uint64_t written_before = receipt.written;
  REQUIRE(written_before != 0);

  ring.progress = shm::Progress{.slots = 1 << 20, .area_offset = 0};
  const TxPacket packet{.route = there, .head = as_bytes("hello"), .body = {}, .hold = {}};
  sender->send({&packet, 1}, now + std::chrono::seconds(1));
  sender->receive(now);
  CHECK(receipt.written == written_before);
}

TEST_CASE_METHOD(Transports, "a forged offer reads nothing") {
  const SharedRegion region = sender->direct_transfers()->allocate_shared(4096).value();
  auto exposure = expose({region.bytes.first(100), region.key});
  struct Offer {
    shm::OfferHeader header;
    shm::OfferedPiece piece;
  };
  const auto sound = decode<Offer>(exposure->offer());
  using Change = void (*)(Offer&);
  const Change changes[] = {
      [](Offer& offer) { offer.piece.size = 99; }, [](Offer& offer) { offer.piece.size = 101; },
      [](Offer& offer) { offer.piece.address = 4000; },
      [](Offer& offer) { offer.piece.address = ~std::uint64_t{0}; },
      [](Offer& offer) { offer.piece.region = 2; },
      [](Offer& offer) { offer.piece.region = offer.header.regions_sent = ~0U; },
      [](Offer& offer) { offer.header.lease.index = ~0U; },
      [](Offer& offer) { ++offer.header.lease.generation; },
      // Neither of these is memory of the sender's process.
      [](Offer& offer) { offer = {{offer.header.lease, getpid()}, {.size = 100}}; },
      [](Offer& offer) {
        offer = {{offer.header.lease, 0}, {reinterpret_cast<std::uintptr_t>(&offer), 100}};
      }};
  for (const Change& change : changes) {
    CAPTURE(&change - changes);
    Offer forged = sound;
    change(forged);
    CHECK(!is_read(encode(forged)));
  }
  CHECK(!is_read(Bytes(encode(sound)).first(sizeof(sound) - 1)));
  CHECK(is_read(encode(sound)));
  exposure.reset();
  CHECK(!is_read(encode(sound)));
}

}  // namespace
}  // namespace rpc::test::shm_direct
