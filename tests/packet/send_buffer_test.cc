#include "lib/packet/send_buffer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <random>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/pattern.h"

namespace rpc::test {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(detail::wire::PacketHeader);

/// Uses a buffer as a link does, and keeps a copy of each packet to compare it with.
class BufferUser {
 public:
  explicit BufferUser(std::uint32_t packing_bytes) { buffer.set_packing_bytes(packing_bytes); }

  std::byte* write(std::size_t size) {
    const bool opens = !buffer.has_room(size);
    if (opens) buffer.open(size, [this] { return sent_.empty() ? nullptr : sent_.front().place; });
    std::byte* const place = buffer.append(size);
    fill_pattern({place, size}, ++writes_);
    if (opens) queued_.push_back({place - kHeaderBytes, Buffer(kHeaderBytes)});
    queued_.back().bytes.insert(queued_.back().bytes.end(), place, place + size);
    return place;
  }

  /// Returns the size of the packet.
  std::size_t send() {
    const std::span<std::byte> packet = buffer.front();
    buffer.pop();
    std::ranges::fill(packet.first(kHeaderBytes), std::byte{0});
    const Copy& copy = sent_.emplace_back(std::move(queued_.front()));
    queued_.pop_front();
    if (packet.data() != copy.place) FAIL("a queued packet moved");
    if (!same_bytes(packet, copy.bytes)) FAIL("a queued packet changed");
    return packet.size();
  }

  void acknowledge() {
    const Copy& copy = sent_.front();
    if (!same_bytes({copy.place, copy.bytes.size()}, copy.bytes)) FAIL("a sent packet changed");
    sent_.pop_front();
  }

  std::size_t in_flight() const { return sent_.size(); }

  void drain() {
    while (!buffer.empty()) send();
    while (!sent_.empty()) acknowledge();
  }

  detail::SendBuffer buffer;

 private:
  struct Copy {
    const std::byte* place;
    Buffer bytes;
  };

  std::deque<Copy> queued_;
  std::deque<Copy> sent_;
  std::uint64_t writes_ = 0;
};

TEST_CASE("writes share a packet up to 256 bytes at first, and then up to the packing size") {
  BufferUser user(1000);
  for (int count = 0; count < 100; ++count) user.write(32);
  CHECK(user.send() == 256);
  user.drain();
  for (int count = 0; count < 31; ++count) user.write(32);
  CHECK(user.send() == kHeaderBytes + std::size_t{30} * 32);
}

TEST_CASE("without packing each write has its own packet, and a large write is never split") {
  BufferUser user(GENERATE(0, 100));
  user.write(60);
  user.write(5000);
  user.write(1);
  CHECK(user.send() == kHeaderBytes + 60);
  CHECK(user.send() == kHeaderBytes + 5000);
  CHECK(user.send() == kHeaderBytes + 1);
  CHECK(user.buffer.empty());
}

TEST_CASE("a position tells when its packet has left, after which nothing joins that packet") {
  BufferUser user(1000);
  user.write(10);
  const std::uint64_t position = user.buffer.position();
  CHECK_FALSE(user.buffer.was_popped(position));
  user.send();
  CHECK(user.buffer.was_popped(position));
  CHECK_FALSE(user.buffer.has_room(1));
  user.write(10);
  CHECK_FALSE(user.buffer.was_popped(user.buffer.position()));
}

TEST_CASE("a steady flow wraps round the ring and does not grow it") {
  BufferUser user(0);
  std::set<const std::byte*> places;
  for (int count = 0; count < 2000; ++count) {
    places.insert(user.write(100));
    user.send();
    if (user.in_flight() > 10) user.acknowledge();
  }
  CHECK(places.size() < 50);
}

TEST_CASE("packets never move or change, as the ring wraps, grows and is freed") {
  for (std::uint32_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    BufferUser user(seed % 3 * 300);
    for (int round = 0; round < 4; ++round) {
      // Equal sizes make the newest packet end exactly where the oldest begins.
      const bool has_equal_sizes = random() % 2 == 0;
      const std::size_t window = 1 + random() % 40;
      for (int step = 0; step < 400; ++step) {
        if (random() % 2 == 0) {
          user.write(has_equal_sizes ? 96 : 1 + random() % 568);
        } else if (!user.buffer.empty()) {
          user.send();
        }
        if (user.in_flight() > random() % window) user.acknowledge();
      }
      user.drain();
      CHECK(user.buffer.was_popped(user.buffer.position()));
      if (random() % 2 == 0) user.buffer.trim();
    }
  }
}

}  // namespace
}  // namespace rpc::test
