// Microbenchmarks of the parts that every call passes through.
#include <benchmark/benchmark.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "benchmarks/micro/echo_pair.h"
#include "lib/base/bytes.h"
#include "lib/call/frames.h"
#include "lib/memory/buffer_pool.h"
#include "lib/packet/packet_protection.h"
#include "lib/time/timing_wheel.h"

namespace rpc::micro {
namespace {

namespace wire = detail::wire;

struct Alarm : detail::Timer<Alarm> {};

/// Each timer fires and is set again. The cost of a timer should not grow with their number.
void wheel_fire_and_rearm(benchmark::State& state) {
  constexpr Duration kStep = std::chrono::microseconds(1);
  detail::TimingWheel<Alarm, Alarm, 8> wheel;
  std::vector<Alarm> alarms(state.range(0));
  Time now;
  for (std::size_t index = 0; index < alarms.size(); ++index) {
    wheel.schedule(alarms[index], now + kStep * static_cast<std::int64_t>(index));
  }
  for ([[maybe_unused]] auto iteration : state) {
    now += kStep;
    wheel.expire(now, [&](Alarm& alarm) { wheel.schedule(alarm, now + kStep * state.range(0)); });
  }
}
BENCHMARK(wheel_fire_and_rearm)->Arg(1)->Arg(1000)->Arg(100'000);

/// What a call's deadline costs.
void wheel_schedule_and_cancel(benchmark::State& state) {
  detail::TimingWheel<Alarm, Alarm, 14> wheel;
  Alarm alarm;
  for ([[maybe_unused]] auto iteration : state) {
    wheel.schedule(alarm, Time(std::chrono::milliseconds(50)));
    benchmark::ClobberMemory();
    alarm.cancel();
  }
}
BENCHMARK(wheel_schedule_and_cancel);

void pool_allocate_and_free(benchmark::State& state) {
  const auto pool = detail::BufferPool::create(std::size_t{1} << 30);
  for ([[maybe_unused]] auto iteration : state) {
    detail::Block* block = pool->allocate(state.range(0));
    benchmark::DoNotOptimize(block);
    detail::release(block);
  }
}
BENCHMARK(pool_allocate_and_free)->Arg(32)->Arg(64 << 10)->Arg(8 << 20);

/// Packs 32-byte requests into a datagram, and walks over them as a receiver does.
void codec_pack_and_unpack(benchmark::State& state) {
  constexpr std::uint16_t kBodyBytes = sizeof(wire::RequestHeader) + 32;
  constexpr std::ptrdiff_t kFrameBytes = sizeof(wire::FrameHeader) + kBodyBytes;
  std::array<std::byte, wire::max_payload_bytes(PipeBuffer::kDatagramBytes)> packet{};
  const std::vector<std::byte> payload(kBodyBytes - sizeof(wire::RequestHeader));
  std::int64_t frames = 0;
  for ([[maybe_unused]] auto iteration : state) {
    std::byte* next = packet.data();
    while (packet.data() + packet.size() - next >= kFrameBytes) {
      next = detail::store(
          next, wire::FrameHeader{.type = wire::FrameType::kRequest, .size = kBodyBytes});
      next = detail::store(next, wire::RequestHeader());
      detail::copy_short(payload, next);
      next += payload.size();
    }
    benchmark::DoNotOptimize(packet);
    wire::for_each_frame(Bytes(packet.data(), next), [&](wire::FrameType, wire::CallKey, Bytes) {
      ++frames;
      return true;
    });
  }
  state.SetItemsProcessed(frames);
}
BENCHMARK(codec_pack_and_unpack);

/// What encryption adds to one side of a transfer, for a packet with a payload of this size.
void seal_packet(benchmark::State& state) {
  detail::PacketProtection protection({}, {});
  const std::vector<std::byte> packet(sizeof(wire::PacketHeader) + state.range(0));
  std::vector<std::byte> sealed(packet.size() + wire::kTrailerBytes);
  for ([[maybe_unused]] auto iteration : state) protection.seal(packet, {}, sealed.data());
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(seal_packet)->Arg(52)->Arg(1416);

/// Times both sides of whole calls, with no device and no second core.
void calls(benchmark::State& state, const EchoShape& shape) {
  EchoPair pair(shape);
  std::int64_t completed = 0;
  for ([[maybe_unused]] auto iteration : state) {
    completed += static_cast<std::int64_t>(pair.make_calls(1000));
  }
  state.SetItemsProcessed(completed);
}
BENCHMARK_CAPTURE(calls, packed, {});
BENCHMARK_CAPTURE(calls, unpacked, EchoShape{.packing = false});
BENCHMARK_CAPTURE(calls, one_at_a_time, EchoShape{.in_flight = 1});
BENCHMARK_CAPTURE(calls, many_sessions, EchoShape{.active_sessions = 20'000});

}  // namespace
}  // namespace rpc::micro

BENCHMARK_MAIN();
