// Two endpoints joined in one thread, on a clock that the program moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <librpc/transport.h>

namespace rpc::micro {

/// With nothing that depends on the machine's speed, a run takes the same instructions every time.
class SteppedClock final : public VirtualClock {
 public:
  void advance(Duration time) { now_ += time; }

  Time now() const override { return now_; }
  void wait_until(Time deadline) override { now_ = std::max(now_, deadline); }
  void request_poll() override {}
  std::uint64_t seed() const override { return 1; }

 private:
  Time now_;
};

/// The datagrams that wait for one side. They stay in place until that side's next `receive`.
struct PipeBuffer {
  static constexpr std::uint32_t kDatagramBytes = 1472;
  static constexpr std::uint32_t kPackets = 256;

  std::vector<std::byte> bytes = std::vector<std::byte>(std::size_t{kPackets} * kDatagramBytes);
  std::vector<RxPacket> packets = std::vector<RxPacket>(kPackets);
  std::size_t count = 0;
  std::size_t used_bytes = 0;
};

class PipeEnd final : public Transport {
 public:
  PipeEnd(PipeBuffer& in, PipeBuffer& out, SteppedClock& clock)
      : in_(in), out_(out), clock_(clock) {}

  const TransportInfo& info() const override { return info_; }

  std::size_t send(std::span<const TxPacket> packets, Time /*now*/) override {
    packets = packets.first(std::min(packets.size(), PipeBuffer::kPackets - out_.count));
    for (const TxPacket& packet : packets) {
      std::byte* begin = &out_.bytes[out_.used_bytes];
      std::copy(packet.body.begin(), packet.body.end(),
                std::copy(packet.head.begin(), packet.head.end(), begin));
      out_.packets[out_.count++].data = {begin, packet.size()};
      out_.used_bytes += packet.size();
    }
    return packets.size();
  }

  Burst receive(Time /*now*/) override {
    in_.used_bytes = 0;
    return {std::span(in_.packets).first(std::exchange(in_.count, 0))};
  }

  Route route_of(const RxPacket& /*packet*/) override { return {}; }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view /*address*/,
                                               Time /*now*/) override {
    return Route();
  }
  std::string describe(const Route& /*route*/) const override { return info_.address; }
  bool is_on_this_host(const Route& /*route*/, Time /*now*/) override { return true; }
  VirtualClock* virtual_clock() override { return &clock_; }

 private:
  TransportInfo info_{.name = "pipe",
                      .address = "pipe:1",
                      .max_datagram_bytes = PipeBuffer::kDatagramBytes,
                      .rx_capacity_packets = PipeBuffer::kPackets};
  PipeBuffer& in_;
  PipeBuffer& out_;
  SteppedClock& clock_;
};

}  // namespace rpc::micro
