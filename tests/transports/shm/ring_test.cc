#include "transports/shm/ring.h"

#include <deque>
#include <memory>
#include <random>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/pattern.h"

namespace rpc::shm {
namespace {

struct Ring {
  std::unique_ptr<RingMemory> memory = std::make_unique<RingMemory>();
  RingWriter writer{*memory};
  RingReader reader{*memory};
};

TEST_CASE_METHOD(Ring, "a ring never overwrites what is unread or unreleased") {
  std::mt19937 random(1);
  const std::size_t largest = GENERATE(100, 300, 65535);
  std::deque<test::Buffer> unread;
  std::uint64_t written = 0;
  for (int round = 0; round < 20; ++round) {
    std::vector<Bytes> burst(random() % (unread.size() + 1));
    for (Bytes& datagram : burst) REQUIRE(reader.read(datagram));
    for (;;) {
      test::Buffer datagram = test::pattern(random() % (largest + 1), ++written);
      const std::size_t cut = written % 4 == 0 ? datagram.size() / 2 : datagram.size();
      if (!writer.write(Bytes(datagram).first(cut), Bytes(datagram).subspan(cut))) break;
      unread.push_back(std::move(datagram));
    }
    REQUIRE(unread.size() >= ring_capacity(largest));
    for (const Bytes datagram : burst) {
      REQUIRE(test::same_bytes(datagram, unread.front()));
      unread.pop_front();
    }
    reader.release();
  }
}

TEST_CASE_METHOD(Ring, "a ring carries datagrams between threads in order") {
  constexpr std::uint64_t kDatagrams = 10 * kSlots;
  const auto size_of = [](std::uint64_t index) { return index * 37 % 700; };
  std::thread writing([&] {
    for (std::uint64_t index = 0; index < kDatagrams; ++index) {
      const test::Buffer datagram = test::pattern(size_of(index), index);
      while (!writer.write(datagram, {})) std::this_thread::yield();
    }
  });
  std::uint64_t intact = 0;
  for (std::uint64_t index = 0; index < kDatagrams; ++index) {
    while (!reader.is_readable()) std::this_thread::yield();
    Bytes datagram;
    if (reader.read(datagram) && test::same_bytes(datagram, test::pattern(size_of(index), index))) {
      ++intact;
    }
    reader.release();
  }
  writing.join();
  CHECK(intact == kDatagrams);
}

TEST_CASE_METHOD(Ring, "a reader refuses a header that leads outside the ring") {
  constexpr std::uint16_t kLastLine = kAreaBytes / kLineBytes - 1;
  memory->slots[0].header =
      GENERATE(SlotHeader{2, 10, SlotHeader::kInline},
               SlotHeader{1, sizeof(Slot::data) + 1, SlotHeader::kInline},
               SlotHeader{1, kLineBytes + 1, kLastLine}, SlotHeader{1, 1, kLastLine + 1});
  Bytes datagram;
  REQUIRE(reader.is_readable());
  CHECK(!reader.read(datagram));
}

TEST_CASE_METHOD(Ring, "the doorbell is rung once, and only when asked for") {
  REQUIRE(reader.request_wakeup());
  REQUIRE(writer.write(as_bytes("one"), {}));
  CHECK(writer.take_wakeup_request());
  CHECK(!writer.take_wakeup_request());
  CHECK(!reader.request_wakeup());
  CHECK(!writer.take_wakeup_request());
}

}  // namespace
}  // namespace rpc::shm
