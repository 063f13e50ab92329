// The receiving of long messages, which do not fit a packet.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/list.h"
#include "lib/call/call_context.h"
#include "lib/call/frames.h"
#include "lib/call/receive_budget.h"
#include "lib/packet/link.h"

namespace rpc::detail {

class InboundQueue;
struct ByAgeTag;
struct ByLengthTag;

/// A fragment whose size and place have been checked.
struct Fragment {
  static std::optional<Fragment> parse(Bytes body, std::uint32_t payload_bytes,
                                       std::uint32_t max_message_bytes);

  wire::FragmentHeader header;
  wire::FragmentPlace place;
  Bytes bytes;
};

/// Collects fragments in any order, once the receive budget has admitted it.
class InboundMessage final : public ReceiveBudget::Claim,
                             public ListNode<ByAgeTag>,
                             public ListNode<ByLengthTag> {
 public:
  /// The message goes into `destination` if it fits, and then needs no budget.
  InboundMessage(InboundQueue& queue, wire::CallKey key, bool is_response, wire::MessageSize size,
                 std::span<std::byte> destination = {});
  ~InboundMessage() override;

  wire::MessageSize size() const { return size_; }

  /// For a new message whose sender waits for a grant before it sends any fragment.
  void on_announced();

  /// The fragment must be of a message of this size. Returns whether it completed the message.
  bool add(const Fragment& fragment);

  /// Of a complete message. The buffer is empty if it went into the given destination.
  Bytes bytes() const { return {data_, size_.payload_bytes}; }
  Metadata metadata() const { return Metadata::from_bytes(metadata_); }
  MsgBuf take_buffer() { return std::move(buffer_); }

  /// An earlier grant that was lost need not be sent again.
  bool is_latest(const wire::Grant& grant) const { return grant == grant_; }

 private:
  friend class InboundQueue;

  static constexpr std::uint8_t kMaxPatienceDoublings = 10;

  bool is_within_memory_share() override;
  bool take_memory() override;
  void on_admitted() override;
  void on_evicted() override;
  Time stalls_at() const override;

  /// What it adds to the memory that its peer holds. A response is this side's own doing.
  std::size_t held_bytes() const { return is_response() ? 0 : cost(); }
  std::uint32_t fragments_left() const { return count_ - received_; }
  void note_held_back();

  /// Lets the sender go on up to this many fragments.
  void grant(std::uint32_t fragments);

  InboundQueue& queue_;
  wire::CallKey key_;
  wire::MessageSize size_;
  std::uint32_t count_;
  std::uint32_t received_ = 0;
  wire::Grant grant_;
  bool has_discarded_ = false;
  bool was_held_back_ = false;
  std::uint8_t evictions_ = 0;
  std::byte* data_;
  MsgBuf buffer_;
  std::vector<std::byte> metadata_;
  absl::InlinedVector<std::uint64_t, 2> arrived_;
};

/// A session's admitted messages. As in Homa, its part of the receive window goes to the one with
/// the least left, and only what that cannot use goes to the next. An eighth goes to the oldest,
/// so that none starves.
class InboundQueue {
 public:
  InboundQueue(Link& link, CallContext& context) : link_(link), context_(context) {}

 private:
  friend class InboundMessage;

  /// If any fragment counted as progress, a trickle could hold the budget for hours.
  static constexpr std::uint32_t kProgressBytes = 16 << 10;

  void add(InboundMessage& message);
  void remove(InboundMessage& message);
  void on_stored(std::size_t bytes);
  void grant_more();

  Link& link_;
  CallContext& context_;
  List<InboundMessage, ByAgeTag> by_age_;
  /// Sorted by what each had left when a later one came.
  List<InboundMessage, ByLengthTag> by_length_;
  std::uint32_t fragments_until_grant_ = 0;

  /// The peer's last progress, or the first admission after its last fragment.
  Time progress_at_;
  /// What has been stored since then.
  std::size_t stored_bytes_ = 0;
  bool awaits_first_fragment_ = false;
};

}  // namespace rpc::detail
