// Microbenchmarks of the parts that every call passes through.
#include <benchmark/benchmark.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "echo_pair.h"
#include "lib/memory/buffer_pool.h"
#include "lib/protocol/tx_queue.h"
#include "lib/protocol/wire.h"
#include "lib/time/timing_wheel.h"

namespace rpc::micro {
namespace {

namespace wire = detail::wire;

struct Alarm : detail::Timer<Alarm> {};

/// Each timer fires and is set again. The time a timer should not grow with their number.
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
    detail::release_inline(block);
  }
}
BENCHMARK(pool_allocate_and_free)->Arg(32)->Arg(64 << 10)->Arg(8 << 20);

/// Packs 32-byte requests into a datagram, and walks over them as a receiver does.
void codec_pack_and_unpack(benchmark::State& state) {
  std::array<std::byte, PipeBuffer::kDatagramBytes> datagram{};
  std::vector<std::byte> payload(32);
  std::int64_t frames = 0;
  for ([[maybe_unused]] auto iteration : state) {
    detail::PacketWriter writer(datagram.data(), datagram.size());
    writer.put(wire::PacketHeader{});
    while (writer.room() >= sizeof(wire::FrameHeader) + payload.size()) {
      writer.put(wire::FrameHeader{.type = wire::FrameType::kRequest,
                                   .size = static_cast<std::uint16_t>(payload.size())});
      writer.put_bytes(payload.data(), payload.size());
    }
    benchmark::DoNotOptimize(datagram);
    for (std::size_t offset = sizeof(wire::PacketHeader); offset < writer.size(); ++frames) {
      offset += sizeof(wire::FrameHeader) + wire::load<wire::FrameHeader>(&datagram[offset]).size;
    }
  }
  state.SetItemsProcessed(frames);
}
BENCHMARK(codec_pack_and_unpack);

/// Both sides of whole calls, with no device and no second core.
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
