// The roce and infiniband transports: one unreliable-datagram queue pair, the address exchange by
// which peers find it, and direct transfers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/memory/region.h"
#include "librpc/transport.h"
#include "transports/verbs/address_exchange.h"
#include "transports/verbs/direct_transfers.h"
#include "transports/verbs/parked_packets.h"
#include "transports/verbs/queue_pair.h"

namespace rpc::verbs {

class VerbsTransport final : public Transport {
 public:
  /// How often a busy endpoint calls epoll_wait for address queries and device events.
  static constexpr Duration kServiceInterval = std::chrono::milliseconds(1);
  static constexpr Duration kRecoveryInterval = std::chrono::milliseconds(200);

  /// `config` gives the sizes of the buffer rings, whose memory is allocated here.
  static absl::StatusOr<std::unique_ptr<VerbsTransport>> open(
      TransportInfo info, AddressExchange exchange, PortCriteria criteria, PortChoice choice,
      const QueuePairConfig& config, const DirectConfig& direct);

  std::uint32_t inline_bytes() const { return inline_bytes_; }

  const TransportInfo& info() const override { return info_; }
  std::size_t send(std::span<const TxPacket> packets, Time now) override;
  Burst receive(Time now) override;
  Route route_of(const RxPacket& packet) override;
  absl::StatusOr<std::vector<std::string>> look_up(std::string_view address, Time now) override {
    return exchange_.resolver().look_up(address, now);
  }
  absl::StatusOr<std::optional<Route>> resolve(std::string_view address, Time now) override;
  std::string describe(const Route& route) const override;
  bool is_on_this_host(const Route& route, Time now) override;
  int wait_fd() const override { return epoll_.get(); }
  Duration prepare_to_wait(Time now) override;
  std::optional<MemoryKey> register_memory(std::span<std::byte> region) override;
  void unregister_memory(std::span<std::byte> region, MemoryKey key) override;
  void quiesce() override;
  std::vector<Fact> facts() const override;
  TransportCounters counters() const override { return counters_; }
  DirectTransfers* direct_transfers() override { return has_direct() ? &direct_ : nullptr; }

 private:
  enum class Source : std::uint8_t { kExchange, kDevice, kCompletions };

  VerbsTransport(TransportInfo info, AddressExchange exchange, PortCriteria criteria,
                 PortChoice choice, const QueuePairConfig& config, const DirectConfig& direct);

  bool has_direct() const { return direct_unavailable_reason_.empty(); }
  absl::Status start();
  absl::Status create_queue_pair();
  absl::Status watch(int fd, Source source);

  /// Does all the work outside the data path. It may replace the queue pair, so no burst may be in
  /// use.
  void service(Time now);
  void handle_device_events(Time now);
  void fail(std::string_view cause, Time now);
  absl::Status recover();

  TransportInfo info_;
  AddressExchange exchange_;
  PortCriteria criteria_;
  PortChoice choice_;
  QueuePairConfig config_;
  TransportCounters counters_;
  std::uint32_t inline_bytes_ = 0;
  bool has_warned_of_pinning_ = false;

  net::FileDescriptor epoll_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<detail::Region> ring_memory_;
  MemoryRegion ring_region_;
  /// Null between a failure, which `failure_` describes, and the recovery.
  std::unique_ptr<QueuePair> pair_;
  absl::Status failure_;
  ParkedPackets parked_;
  std::string direct_unavailable_reason_;
  /// Uses the completion channel of `pair_`, so it must be stopped before that is destroyed.
  VerbsDirect direct_;

  Time next_service_ = Time::min();
  Time next_recovery_ = Time::min();
  bool has_slept_ = false;
};

}  // namespace rpc::verbs
