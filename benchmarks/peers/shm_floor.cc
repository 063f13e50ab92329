// The least that an echo through rings in shared memory can cost.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "benchmarks/peers/echo.h"

namespace rpc::peers {
namespace {

constexpr std::size_t kLineBytes = 64;
constexpr std::size_t kBulkRingBytes = 1 << 20;
constexpr std::size_t kMaxRingBytes = 128 << 20;

/// One side's view of a ring of equal slots, each of which begins with its sequence number. The
/// writer must know by other means that the reader has left a slot.
class Ring {
 public:
  Ring(std::byte* memory, std::size_t slots, std::size_t frame_bytes)
      : stride_((sizeof(Sequence) + frame_bytes + kLineBytes - 1) / kLineBytes * kLineBytes),
        begin_(memory),
        end_(memory + slots * stride_) {}

  void write(Bytes frame) {
    std::memcpy(slot_ + sizeof(Sequence), frame.data(), frame.size());
    sequence().store(next_, std::memory_order_release);
    advance();
  }

  bool try_read(std::span<std::byte> frame) {
    if (sequence().load(std::memory_order_acquire) != next_) return false;
    std::memcpy(frame.data(), slot_ + sizeof(Sequence), frame.size());
    advance();
    return true;
  }

  void read(std::span<std::byte> frame) {
    while (!try_read(frame)) {
    }
  }

 private:
  using Sequence = std::uint64_t;

  std::atomic_ref<Sequence> sequence() const {
    return std::atomic_ref(*reinterpret_cast<Sequence*>(slot_));
  }

  void advance() {
    ++next_;
    slot_ += stride_;
    if (slot_ == end_) slot_ = begin_;
  }

  std::size_t stride_;
  std::byte* begin_;
  std::byte* end_;
  std::byte* slot_ = begin_;
  Sequence next_ = 1;
};

struct Rings {
  Rings(std::byte* memory, const Job& job)
      : small_bytes(job.message_bytes * (job.test == Test::kRate ? job.messages_per_frame : 1)),
        slots(job.test == Test::kBulk ? kBulkRingBytes / job.frame_bytes
                                      : 2 * job.in_flight * job.message_bytes / small_bytes),
        requests(memory, slots, job.test == Test::kBulk ? job.frame_bytes : small_bytes),
        responses(memory + kMaxRingBytes, job.test == Test::kBulk ? 8 : slots, small_bytes) {}

  std::size_t small_bytes;
  std::size_t slots;
  Ring requests;
  Ring responses;
};

/// Visits the frames of a bulk request, and says which of them the server answers: one in each
/// quarter of the ring, and the last.
template <typename Visit>
void for_each_frame(std::span<std::byte> request, const Job& job, std::size_t slots, Visit visit) {
  for (std::size_t index = 1; !request.empty(); ++index) {
    const std::span frame = request.first(std::min(job.frame_bytes, request.size()));
    request = request.subspan(frame.size());
    visit(frame, index % (slots / 4) == 0 || request.empty());
  }
}

void serve_rings(Rings rings, const Job& job) {
  std::vector<std::byte> message(rings.small_bytes);
  while (job.test != Test::kBulk) {
    rings.requests.read(message);
    rings.responses.write(message);
  }
  for (std::vector<std::byte> request(job.bulk_bytes);;) {
    for_each_frame(request, job, rings.slots, [&](std::span<std::byte> frame, bool answered) {
      rings.requests.read(frame);
      if (answered) rings.responses.write(message);
    });
  }
}

void drive_rings(Rings rings, const Job& job, Meter& meter) {
  std::vector<std::byte> message(rings.small_bytes);
  if (job.test == Test::kLatency) {
    meter.time_each([&] {
      rings.requests.write(message);
      rings.responses.read(message);
    });
  } else if (job.test == Test::kRate) {
    for (std::size_t sent = 0; sent < job.in_flight; sent += job.messages_per_frame) {
      rings.requests.write(message);
    }
    meter.count([&]() -> std::size_t {
      if (!rings.responses.try_read(message)) return 0;
      rings.requests.write(message);
      return job.messages_per_frame;
    });
  } else {
    std::vector<std::byte> request(job.bulk_bytes, std::byte{1});
    meter.time_each([&] {
      int awaited = 0;
      for_each_frame(request, job, rings.slots, [&](Bytes frame, bool answered) {
        for (; awaited == 4; --awaited) rings.responses.read(message);
        rings.requests.write(frame);
        awaited += answered ? 1 : 0;
      });
      for (; awaited > 0; --awaited) rings.responses.read(message);
    });
  }
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  using namespace rpc::peers;
  void* const mapping = mmap(nullptr, 2 * kMaxRingBytes, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const auto rings = [mapping](const Job& job) {
    if (mapping == MAP_FAILED) throw std::runtime_error("cannot map the rings");
    return Rings(static_cast<std::byte*>(mapping), job);
  };
  return run_echo(argc, argv,
                  {[&](const Job& job, const Announce& announce) {
                     announce("inherited");
                     serve_rings(rings(job), job);
                   },
                   [&](const Job& job, const std::string& /*address*/, Meter& meter) {
                     drive_rings(rings(job), job, meter);
                   }});
}
