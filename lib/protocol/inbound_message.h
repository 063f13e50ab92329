// The receiving of one large message.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "lib/protocol/channel.h"
#include "lib/protocol/receive_budget.h"
#include "lib/protocol/wire.h"

namespace rpc::detail {

/// A fragment whose size and place have been checked.
struct Fragment {
  static std::optional<Fragment> parse(Bytes body, const wire::Limits& terms);

  wire::FragmentHeader header;
  Bytes bytes;
};

/// Collects fragments in any order, and grants more as they arrive.
class InboundMessage final : public ReceiveBudget::Claim {
 public:
  /// The message goes into `destination` if it fits, and then needs no budget.
  InboundMessage(Channel& channel, CallKey call, bool is_response, std::uint32_t size,
                 std::span<std::byte> destination = {});
  InboundMessage(const InboundMessage&) = delete;
  InboundMessage& operator=(const InboundMessage&) = delete;
  ~InboundMessage() override;

  std::uint32_t size() const { return size_; }

  /// The fragment must be of a message of this size. Returns whether it completed the message.
  bool add(const Fragment& fragment);

  /// Of a complete message. The buffer is empty if it went into the given destination.
  Bytes bytes() const { return {data_, size_}; }
  MsgBuf take_buffer() { return std::move(buffer_); }

  Written write_grant(const QueuedFrame& frame, PacketWriter& writer);

 private:
  static constexpr std::uint32_t kMinFragmentsInFlight = 4;
  /// If any fragment counted as headway, a trickle could hold the budget for hours.
  static constexpr std::uint32_t kHeadwayBytes = 16 << 10;
  static constexpr std::uint8_t kMaxPatienceDoublings = 10;

  bool take_memory() override;
  void on_admitted() override;
  void on_evicted() override;
  Time stalls_at() const override;
  const Route& sender() const override { return channel_.route(); }

  void grant_more();
  void queue_grant();

  Channel& channel_;
  CallKey call_;
  std::uint32_t size_;
  std::uint32_t count_;
  std::uint32_t received_ = 0;
  /// The value of `received_` at which to grant again.
  std::uint32_t next_grant_at_ = 0;
  wire::Grant grant_;
  bool is_grant_queued_ = false;
  bool has_discarded_ = false;
  std::uint8_t evictions_ = 0;
  std::byte* data_;
  MsgBuf buffer_;
  absl::InlinedVector<std::uint64_t, 2> arrived_;
};

}  // namespace rpc::detail
