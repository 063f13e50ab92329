#include <algorithm>
#include <cstddef>
#include <numeric>
#include <thread>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/memory/access.h"
#include "lib/memory/buffer_pool.h"
#include "librpc/status.h"
#include "tests/support/catch.h"

namespace rpc::detail {
namespace {

constexpr std::size_t kMiB = 1 << 20;

MsgBuf take_from(BufferPool& pool, std::size_t size) {
  Block* block = pool.allocate(size);
  REQUIRE(block != nullptr);
  return Access::adopt(block, size);
}

TEST_CASE("a freed buffer is used again") {
  const std::size_t size = GENERATE(0, 1, 64, 65, kMiB, kMiB + 1, 8 * kMiB);
  const auto pool = BufferPool::create(64 * kMiB);
  const std::byte* first = take_from(*pool, size).data();
  const std::size_t mapped = pool->mapped_bytes();
  const MsgBuf second = take_from(*pool, size);
  CHECK(second.data() == first);
  CHECK(second.capacity() >= size);
  CHECK(pool->mapped_bytes() == mapped);
  CHECK(pool->blocks_in_use() == 1);
}

TEST_CASE("beyond a cgroup's limit on hugepages, the pool takes ordinary ones",
          "[.hugetlb_limit]") {
  const auto pool = BufferPool::create(64 * kMiB);
  std::vector<MsgBuf> buffers;
  for (const std::size_t size : {4 * kMiB, 2 * kMiB, 2 * kMiB}) {
    std::ranges::fill(buffers.emplace_back(take_from(*pool, size)).bytes(), std::byte{1});
  }
  CHECK(pool->mapped_bytes() == 8 * kMiB);
  CHECK(pool->hugepage_bytes() == 2 * kMiB);
}

TEST_CASE("the pool stops at its limit, and moves freed memory to other sizes") {
  const auto pool = BufferPool::create(8 * kMiB);
  std::vector<MsgBuf> buffers;
  while (Block* block = pool->allocate(4096)) buffers.push_back(Access::adopt(block, 4096));
  CHECK(buffers.size() == 8 * kMiB / 4096);
  CHECK(pool->allocate(6 * kMiB) == nullptr);
  buffers.clear();
  CHECK(take_from(*pool, 6 * kMiB).size() == 6 * kMiB);
  CHECK(pool->mapped_bytes() <= 8 * kMiB);
}

TEST_CASE("requests leave a quarter of the pool to responses") {
  const auto pool = BufferPool::create(8 * kMiB);
  std::vector<MsgBuf> requests;
  while (Block* block = pool->allocate(kMiB, Purpose::kRequest))
    requests.push_back(Access::adopt(block, 0));
  CHECK(requests.size() == 6);
  CHECK(take_from(*pool, 2 * kMiB).size() == 2 * kMiB);
}

TEST_CASE("a buffer may be freed on another thread, and may outlive its pool") {
  auto pool = BufferPool::create(8 * kMiB);
  std::thread([buffer = take_from(*pool, 100)] {}).join();
  pool->collect();
  CHECK(pool->blocks_in_use() == 0);

  MsgBuf survivor = take_from(*pool, 100);
  std::ranges::fill(survivor.bytes(), std::byte{7});
  pool.reset();
  CHECK(std::ranges::count(survivor.bytes(), std::byte{7}) == 100);
}

TEST_CASE("wrapped memory is released once, by its last user") {
  const std::vector<std::byte> memory(100);
  int releases = 0;
  MsgBuf buffer = MsgBuf::wrap(memory, [&] { ++releases; });
  CHECK(buffer.data() == memory.data());
  CHECK_THROWS_AS(buffer.resize(101), UsageError);
  BodyHold hold = Access::hold(buffer, std::nullopt);
  buffer = {};
  CHECK(releases == 0);
  hold = {};
  CHECK(releases == 1);
}

TEST_CASE("a short copy moves exactly its bytes, at every size around its fixed pieces") {
  for (std::size_t size = 0; size <= 160; ++size) {
    std::vector<unsigned char> source(size);
    std::iota(source.begin(), source.end(), 1);
    std::vector<unsigned char> copy(size + 2);
    copy_short(std::as_bytes(std::span(source)),
               std::as_writable_bytes(std::span(copy)).data() + 1);
    source.insert(source.begin(), 0);
    source.push_back(0);
    CHECK(copy == source);
  }
}

}  // namespace
}  // namespace rpc::detail
